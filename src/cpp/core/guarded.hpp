#pragma once

#include <mutex>
#include <utility>

namespace nbla::core {

// A value that any thread may read or replace: std::atomic for types that it does not take.
template <class T>
class Guarded {
 public:
  explicit Guarded(T value) : value_(std::move(value)) {}

  void operator=(T value) {
    const std::lock_guard lock(mutex_);
    std::swap(value_, value);
  }
  operator T() const {
    const std::lock_guard lock(mutex_);
    return value_;
  }

 private:
  mutable std::mutex mutex_;
  T value_;
};

}  // namespace nbla::core
