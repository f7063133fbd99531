// With block.cuh, all of the plugin's own code that only a GPU can run. The emulated device has a file in its
// place.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "cuda/block.cuh"

namespace nbla::cuda::hardware {

template <class Body>
__global__ void __launch_bounds__(block_size) run_threads(int64_t count, const __grid_constant__ Body body) {
  const int64_t step = int64_t{gridDim.x} * block_size;
  for (int64_t i = int64_t{blockIdx.x} * block_size + threadIdx.x; i < count; i += step) body(i);
}

// Queues body(i) for each i below `count`, which is positive.
template <class Body>
void launch(cudaStream_t stream, int64_t count, const Body& body) {
  const int64_t blocks = std::min<int64_t>((count + block_size - 1) / block_size, 1 << 20);
  run_threads<<<static_cast<unsigned>(blocks), block_size, 0, stream>>>(count, body);
}

template <class Body>
__global__ void __launch_bounds__(block_size) run_blocks(const __grid_constant__ Body body) {
  body(blockIdx.x);
}

// Queues body(block) in each thread of each block. Both counts are positive.
template <class Body>
void launch_blocks(cudaStream_t stream, int64_t blocks, int threads, const Body& body) {
  run_blocks<<<static_cast<unsigned>(blocks), threads, 0, stream>>>(body);
}

// 1, 2, 4, 8, 16 or 32 neighbouring threads of a warp, or a whole block. They run the same code on the same
// values.
class Team {
 public:
  __device__ explicit Team(int width)
      : width_(width),
        lane_(threadIdx.x & (width - 1)),
        mask_(is_block() ? 0xffffffffu : 0xffffffffu >> (warp - width) << (threadIdx.x % warp - lane_)) {}

  // Shares out body(i). It comes after all that the team did before, and before all that follows.
  template <class Body>
  __device__ void for_each(int64_t count, const Body& body) const {
    meet();
    for (int64_t i = lane_; i < count; i += width_) body(i);
    meet();
  }

  // Gives every member the combination of all term(i).
  template <class T, class Term, class Combine>
  __device__ T reduce(int64_t count, T identity, const Term& term, const Combine& combine) const {
    T total = identity;
    for (int64_t i = lane_; i < count; i += width_) total = combine(total, term(i));
    for (int distance = (is_block() ? warp : width_) / 2; distance > 0; distance /= 2)
      total = combine(total, __shfl_xor_sync(mask_, total, distance));
    if (!is_block()) return total;
    __shared__ T of_warps[block_size / warp];
    meet();
    if (lane_ % warp == 0) of_warps[lane_ / warp] = total;
    meet();
    total = of_warps[0];
    for (int i = 1; i < block_size / warp; ++i) total = combine(total, of_warps[i]);
    return total;
  }

 private:
  static constexpr int warp = 32;

  __device__ bool is_block() const { return width_ == block_size; }
  __device__ void meet() const { is_block() ? __syncthreads() : __syncwarp(mask_); }

  int width_, lane_;
  unsigned mask_;
};

template <class Body>
struct InTeams {
  Body body;
  int width;

  __device__ void operator()(int64_t thread) const { body(thread >> (__ffs(width) - 1), Team(width)); }
};

// Queues body(i, team) for each i below `count`, which is positive.
template <class Body>
void launch_teams(cudaStream_t stream, int64_t count, int width, const Body& body) {
  launch(stream, count * width, InTeams<Body>{body, width});
}

template <class T>
__device__ void atomic_add(T* to, T value) {
  atomicAdd(to, value);
}

// Gives what was there before.
__device__ inline int64_t atomic_max(int64_t* to, int64_t value) {
  return atomicMax(reinterpret_cast<long long*>(to), static_cast<long long>(value));
}

}  // namespace nbla::cuda::hardware
