// A GPU's memory. All work is on one stream, so a freed block can be given out again at once.
//
// This needs only cudaMalloc, while CUDA's own pools are missing on fractional vGPUs. It also always takes
// the lowest of equal blocks, so a training loop soon repeats its addresses, which its graphs depend on.
#pragma once

#include <set>
#include <unordered_map>

#include "cuda/gpu.hpp"

namespace nbla::cuda {

class MemoryCache {
 public:
  MemoryCache(Gpu& gpu, cudaStream_t stream) : gpu_(gpu), stream_(stream) {}

  // Aligned to 256 bytes. Null if the GPU is full.
  void* take(size_t bytes);
  void put_back(void* memory) noexcept;
  // Gives the unused blocks back to the driver.
  void release();

  MemoryUse use() const;
  // How often blocks went back to the driver. An address may mean another block after that.
  int64_t releases() const { return releases_; }

 private:
  struct Loan {
    size_t bytes, capacity;
  };

  void* new_block(size_t capacity);
  void release_locked();

  Gpu& gpu_;
  cudaStream_t stream_;
  mutable std::mutex mutex_;
  std::set<std::pair<size_t, uintptr_t>> unused_;  // capacities and addresses
  std::unordered_map<void*, Loan> loans_;
  MemoryUse use_{};
  std::atomic<int64_t> releases_ = 0;
};

}  // namespace nbla::cuda
