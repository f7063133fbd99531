// The part of hardware.cuh that kernels from NVRTC use too: the threads of a block, and floats of 16 bits.
// The emulated device has a file in its place.
#pragma once

#include <cstdint>

#include "cuda/block_size.hpp"

namespace nbla::cuda::hardware {

// Memory that a block's threads share.
#define NBLA_SHARED __shared__

// A value for each thread of the block, which lasts from one `each_thread` to the next.
template <class T>
struct PerThread {
  T own;

  __device__ __forceinline__ T& operator[](int /*thread*/) { return own; }
};

// step(thread) in each thread of the block. It comes after all that the block did before.
template <class Step>
__device__ __forceinline__ void each_thread(int /*threads*/, const Step& step) {
  __syncthreads();
  step(static_cast<int>(threadIdx.x));
}

// True in the last of `blocks` to come here, which then sees through volatile reads what all have written.
// The counter starts at zero, and is zero again after the last.
__device__ __forceinline__ bool is_last_to_arrive(uint32_t* counter, uint32_t blocks) {
  __threadfence();
  __syncthreads();
  const bool is_last = __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, blocks - 1) == blocks - 1);
  __threadfence();
  return is_last;
}

// One load or store, of memory that is aligned to the type's size.
template <class Pack>
__device__ __forceinline__ Pack& aligned_at(void* memory) {
  return *static_cast<Pack*>(memory);
}

__device__ __forceinline__ float from_float16(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ __forceinline__ uint16_t to_float16(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ __forceinline__ float from_bfloat16(uint16_t bits) {
  return __uint_as_float(uint32_t{bits} << 16);
}

__device__ __forceinline__ uint16_t to_bfloat16(float value) {
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// The kernel that Compiler loads: body(block), in each thread. Unless it is told that two blocks at a time
// are enough, ptxas spills a register now and then to fit more.
#define NBLA_COMPILED_KERNEL(Body)                                                  \
  extern "C" __global__ void __launch_bounds__(nbla::cuda::hardware::block_size, 2) \
      run_compiled(const __grid_constant__ Body body) {                             \
    body(blockIdx.x);                                                               \
  }

}  // namespace nbla::cuda::hardware
