// All of the plugin's own code that only a GPU can run. The emulated device has a file in its place.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

namespace nbla::cuda::hardware {

constexpr int block_size = 256;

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

// 1, 2, 4, 8, 16 or 32 neighbouring threads of a warp, which run the same code on the same values.
class Team {
 public:
  __device__ explicit Team(int width)
      : width_(width),
        lane_(threadIdx.x % width),
        mask_(0xffffffffu >> (32 - width) << (threadIdx.x % 32 - lane_)) {}

  // Shares out body(i). It comes after all that the team did before, and before all that follows.
  template <class Body>
  __device__ void for_each(int64_t count, const Body& body) const {
    __syncwarp(mask_);
    for (int64_t i = lane_; i < count; i += width_) body(i);
    __syncwarp(mask_);
  }

  // Gives every member the combination of all term(i).
  template <class T, class Term, class Combine>
  __device__ T reduce(int64_t count, T identity, const Term& term, const Combine& combine) const {
    T total = identity;
    for (int64_t i = lane_; i < count; i += width_) total = combine(total, term(i));
    for (int distance = width_ / 2; distance > 0; distance /= 2)
      total = combine(total, __shfl_xor_sync(mask_, total, distance));
    return total;
  }

 private:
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
