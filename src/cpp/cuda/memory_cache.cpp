#include "cuda/memory_cache.hpp"

#include <bit>

#include "core/integers.hpp"
#include "cuda/memory_marks.hpp"

namespace nbla::cuda {
namespace {

constexpr size_t least_block = 512, driver_page = 2 << 20;
constexpr int64_t cache_allowance = 256 << 20;  // on top of twice the peak

// Eight sizes for each power of two, and no coarser than the driver's pages.
size_t capacity_for(size_t bytes) {
  const size_t step = std::clamp(std::bit_floor(bytes) / 8, least_block, driver_page);
  return round_up(std::max(bytes, least_block), step);
}

}  // namespace

void* MemoryCache::take(size_t bytes) {
  size_t capacity = capacity_for(bytes);
  const std::lock_guard lock(mutex_);
  void* memory = nullptr;
  const auto fitting = unused_.lower_bound({capacity, 0});
  if (fitting != unused_.end() && fitting->first <= capacity + capacity / 4) {
    capacity = fitting->first;
    memory = reinterpret_cast<void*>(fitting->second);
    unused_.erase(fitting);
    use_.cached -= capacity;
  } else if (memory = new_block(capacity); !memory) {
    return nullptr;
  }
  loans_[memory] = {bytes, capacity};
  use_.live += bytes;
  use_.peak = std::max(use_.peak, use_.live);
  mark_in_use(memory, bytes, stream_);
  return memory;
}

void* MemoryCache::new_block(size_t capacity) {
  const Gpu::Selection selection(gpu_);
  if (use_.cached > 2 * use_.peak + cache_allowance) release_locked();
  void* memory = nullptr;
  cudaError_t status = cudaMalloc(&memory, capacity);
  if (status == cudaErrorMemoryAllocation) {
    release_locked();
    status = cudaMalloc(&memory, capacity);
    cudaGetLastError();
    if (status == cudaErrorMemoryAllocation) return nullptr;
  }
  gpu_.check(status, "allocating memory");
  return memory;
}

void MemoryCache::put_back(void* memory) noexcept {
  const std::lock_guard lock(mutex_);
  const Loan loan = loans_.extract(memory).mapped();
  mark_unused(memory, stream_);
  unused_.emplace(loan.capacity, reinterpret_cast<uintptr_t>(memory));
  use_.live -= loan.bytes;
  use_.cached += loan.capacity;
}

void MemoryCache::release() {
  const Gpu::Selection selection(gpu_);
  const std::lock_guard lock(mutex_);
  release_locked();
}

void MemoryCache::release_locked() {
  gpu_.check(cudaStreamSynchronize(stream_), "running its queued work");
  releases_ += !unused_.empty();
  while (!unused_.empty()) {
    const auto [capacity, address] = unused_.extract(unused_.begin()).value();
    use_.cached -= capacity;
    gpu_.check(cudaFree(reinterpret_cast<void*>(address)), "giving back memory");
  }
}

MemoryUse MemoryCache::use() const {
  const std::lock_guard lock(mutex_);
  return use_;
}

}  // namespace nbla::cuda
