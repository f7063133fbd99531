// Stands in for the plugin's file of this name. Threads run one by one, from the last to the first, so a
// kernel that counts on their order gets other results than on the CPU.
#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>

#include "cuda/block.cuh"
#include "device.hpp"

namespace nbla::cuda::hardware {

template <class Body>
void launch(cudaStream_t stream, int64_t count, const Body& body) {
  static_assert(std::is_trivially_copy_constructible_v<Body>, "a kernel's arguments are copied as bytes");
  static_assert(sizeof body + sizeof count <= 4096, "a kernel's arguments must fit in 4 KiB");
  if (count <= 0) emulator::crash("a kernel needs at least one thread");
  if (const int status = emulator::enter_call("launch")) return void(emulator::failure(cudaError_t(status)));
  emulator::count(NBLA_KERNEL_FILE);
  emulator::enqueue_kernel(stream, [=] {
    for (int64_t i = count - 1; i >= 0; --i) body(i);
  });
}

template <class Body>
void launch_blocks(cudaStream_t stream, int64_t blocks, int threads, const Body& body) {
  if (threads < 1 || threads > block_size || blocks > INT32_MAX) emulator::crash("there is no such grid");
  launch(stream, blocks, body);
}

// The team's own code runs once. Its sums are made in the order of the real one's.
class Team {
 public:
  explicit Team(int width) : width_(width) {
    if (width != block_size && (width < 1 || warp % width != 0))
      emulator::crash("a team must divide a warp, or be a block");
  }

  template <class Body>
  void for_each(int64_t count, const Body& body) const {
    for (int64_t i = count - 1; i >= 0; --i) body(i);
  }

  template <class T, class Term, class Combine>
  T reduce(int64_t count, T identity, const Term& term, const Combine& combine) const {
    T totals[block_size];
    totals[0] = identity;
    std::fill_n(totals, width_, identity);
    for (int64_t i = 0; i < count; ++i) totals[i & (width_ - 1)] = combine(totals[i & (width_ - 1)], term(i));
    for (T* of_warp = totals; of_warp < totals + width_; of_warp += warp) {
      for (int distance = std::min(width_, warp) / 2; distance > 0; distance /= 2) {
        for (int lane = 0; lane < distance; ++lane)
          of_warp[lane] = combine(of_warp[lane], of_warp[lane + distance]);
      }
      if (of_warp != totals) totals[0] = combine(totals[0], *of_warp);
    }
    return totals[0];
  }

 private:
  static constexpr int warp = 32;

  int width_;
};

template <class Body>
void launch_teams(cudaStream_t stream, int64_t count, int width, const Body& body) {
  launch(stream, count, [body, team = Team(width)](int64_t i) { body(i, team); });
}

template <class T>
void atomic_add(T* to, T value) {
  *to += value;
}

inline int64_t atomic_max(int64_t* to, int64_t value) { return std::exchange(*to, std::max(*to, value)); }

}  // namespace nbla::cuda::hardware
