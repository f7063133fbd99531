// A device whose memory can be shared with other libraries in the process, as by DLPack.
#pragma once

#include <cstdint>

#include "core/storage.hpp"

namespace nbla::core {

// A Device may also be one of these. Streams are numbered as in DLPack: by their address, or with 1 and 2 for
// CUDA's default streams.
class MemoryExchange {
 public:
  static constexpr intptr_t default_stream = 1;
  static constexpr uintptr_t alignment = 16;  // of borrowed memory

  virtual int number() const = 0;
  virtual intptr_t own_stream() const = 0;
  // What is queued on `waiting` from now on runs after all that is queued on `working` so far.
  virtual void make_wait(intptr_t waiting, intptr_t working) = 0;

  // Somebody else's memory on this device, exposed for good. `release` runs once the last owner has let go
  // and the queued work is done.
  virtual Storage borrow(void* memory, size_t bytes, std::function<void()> release) = 0;

 protected:
  ~MemoryExchange() = default;
};

}  // namespace nbla::core
