#pragma once

#include <atomic>
#include <functional>
#include <utility>

#include "core/allocator.hpp"

namespace nbla::core {

class Device;

// Shared ownership of raw memory, the host's or a device's.
//
// Storage is written only by its sole owner, so whoever holds it can rely on its contents. The exception is
// exposed storage, which code outside the library (a NumPy view, say) may look at or write at any time.
class Storage {
 public:
  Storage() = default;
  explicit Storage(size_t bytes, Device* device = nullptr);
  // Somebody else's memory, exposed for good. `release` runs when the last owner lets go.
  Storage(void* memory, size_t bytes, std::function<void()> release);

  Storage(const Storage& other) : header_(other.header_) {
    if (header_) header_->owners.fetch_add(1, std::memory_order_relaxed);
  }
  Storage(Storage&& other) noexcept : header_(std::exchange(other.header_, nullptr)) {}
  Storage& operator=(Storage other) noexcept {
    std::swap(header_, other.header_);
    return *this;
  }
  ~Storage() {
    if (header_ && header_->owners.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }

  explicit operator bool() const { return header_; }
  bool operator==(const Storage&) const = default;
  void* memory() const { return header_->memory; }
  size_t bytes() const { return header_->bytes; }
  Device* device() const { return header_->device; }

  bool shared() const { return header_->owners.load(std::memory_order_acquire) > 1; }
  bool exposed() const { return header_ && header_->exposures > 0; }
  bool exposed_to_writes() const { return header_ && (header_->exposures & ~const_pointer_given) != 0; }
  void count_exposures(int change) const { header_->exposures += change; }
  // A raw pointer cannot say when it is no longer used, so the memory stays exposed for as long as it lives.
  void expose_for_good(bool to_writes) const {
    header_->exposures |= to_writes ? pointer_given : const_pointer_given;
  }

 private:
  static constexpr int pointer_given = 1 << 29, const_pointer_given = 1 << 30;  // above the count

  struct Header {
    std::atomic<int> owners{1};
    std::atomic<int> exposures{0};
    void* memory = nullptr;
    size_t bytes = 0;
    Device* device = nullptr;
    Block block;  // where the host's memory is not right behind this header
    std::function<void()> release;
  };

  static Header* new_header(size_t trailing_bytes);
  void destroy();

  Header* header_ = nullptr;
};

}  // namespace nbla::core
