// A processor with memory of its own, such as a GPU. Wherever a device is named, null stands for the host.
#pragma once

#include <string>

#include "core/allocator.hpp"

namespace nbla::core {

struct View;

// Work is queued on the device's stream and runs in that order, so memory can be freed, and given out again,
// while work on it still waits. A device lives as long as the process, and any thread may call it.
class Device {
 public:
  virtual std::string name() const = 0;  // "cuda:0"

  // Aligned to at least `memory_alignment`. Raises MemoryError.
  virtual void* allocate(size_t bytes) = 0;
  virtual void free(void* memory) noexcept = 0;
  virtual void clear_memory_cache() = 0;
  virtual MemoryUse memory_use() const = 0;

  // The host's memory may change as soon as this returns.
  virtual void upload(const void* from, void* to, size_t bytes) = 0;
  // Synchronises.
  virtual void download(const void* from, void* to, size_t bytes) = 0;
  // As core::copy and core::fill, with all views on this device and none empty.
  virtual void copy(const View& from, const View& to) = 0;
  virtual void fill(const View& to, double value) = 0;

  // Waits for the queued work, and raises the first fault in it.
  virtual void synchronize() = 0;

 protected:
  ~Device() = default;
};

}  // namespace nbla::core
