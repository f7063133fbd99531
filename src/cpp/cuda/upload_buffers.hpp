// A queued copy may read the host's memory at any time until it has run. So the bytes wait in pinned buffers:
// one is filled while the copies from the other run.
#pragma once

#include "cuda/gpu.hpp"

namespace nbla::cuda {

class UploadBuffers {
 public:
  explicit UploadBuffers(Gpu& gpu);

  // `from` may change as soon as this returns.
  void upload(const void* from, void* to, size_t bytes);

 private:
  static constexpr size_t buffer_bytes = 8 << 20;

  void turn_to_other_buffer();

  Gpu& gpu_;
  std::mutex mutex_;
  char* pinned_ = nullptr;  // both buffers; null if the system pins no memory
  cudaEvent_t copied_[2];   // after the last copy from each
  int current_ = 0;
  size_t used_ = 0;
};

}  // namespace nbla::cuda
