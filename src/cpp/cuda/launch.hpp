// How a kernel is started. Its body is copied to the device, so it holds numbers and device pointers alone.
// Threads run in no order.
#pragma once

#include <bit>

#include "cuda/gpu.hpp"
#include "cuda/hardware.cuh"
#include "cuda/indexing.hpp"

namespace nbla::cuda {

using hardware::atomic_add, hardware::atomic_max, hardware::Team;

// body(i), in a thread for each i below `count`.
template <class Body>
void for_each(Gpu& gpu, int64_t count, const Body& body) {
  if (count <= 0) return;
  const Gpu::Selection selection(gpu);
  hardware::launch(gpu.stream(), count, body);
  gpu.check(cudaGetLastError(), "starting a kernel");
}

// body(i, team), in a team for each i below `count`. `length` is about that of the team's loops. Outside
// `team.for_each`, a body must not write to memory.
template <class Body>
void for_each_team(Gpu& gpu, int64_t count, int64_t length, const Body& body) {
  if (count <= 0) return;
  constexpr int64_t long_enough_for_a_block = 4 * hardware::block_size;
  const int part_of_warp =
      static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(length / 2, 1, 32))));
  const int width = length >= long_enough_for_a_block ? hardware::block_size : part_of_warp;
  const Gpu::Selection selection(gpu);
  hardware::launch_teams(gpu.stream(), count, width, body);
  gpu.check(cudaGetLastError(), "starting a kernel");
}

// body(block), in each of the `threads` of each block. It is written in the steps of block.cuh.
template <class Body>
void for_each_block(Gpu& gpu, int64_t blocks, int threads, const Body& body) {
  if (blocks <= 0) return;
  const Gpu::Selection selection(gpu);
  hardware::launch_blocks(gpu.stream(), blocks, threads, body);
  gpu.check(cudaGetLastError(), "starting a kernel");
}

template <int arrays, class Body>
struct AtOffsets {
  Indexer<arrays> indexer;
  Offsets<arrays> first;
  Body body;

  NBLA_DEVICE void operator()(int64_t i) const {
    Offsets<arrays> at = indexer(i);
    for (int array = 0; array < arrays; ++array) at.of[array] += first[array];
    body(at);
  }
};

// body(offsets), in a thread for each iteration of the nest.
template <int arrays, class Body>
void for_each_iteration(Gpu& gpu, const LoopNest& nest, const Body& body) {
  for_each_slab<arrays>(nest, [&](const Indexer<arrays>& indexer, Offsets<arrays> first) {
    for_each(gpu, indexer.count(), AtOffsets<arrays, Body>{indexer, first, body});
  });
}

// The same for each element of the first array, in its order. The others broadcast to it.
template <int arrays, class Body>
void for_each_element(Gpu& gpu, const Layout* const (&layouts)[arrays], const Body& body) {
  for_each_iteration<arrays>(gpu, LoopNest(layouts[0]->shape, layouts[0]->order(), layouts, arrays), body);
}

template <class Term>
NBLA_DEVICE auto sum_over(const Team& team, int64_t count, const Term& term) {
  using T = decltype(term(count));
  return team.reduce(count, T{0}, term, [](T a, T b) { return a + b; });
}

// Only the first fault since the last synchronisation is kept.
template <class... Numbers>
NBLA_DEVICE void report(const Fault& fault, Numbers... numbers) {
  FaultRecord& record = *fault.record;
  if (atomic_max(&record.is_taken, 1)) return;
  record.message = fault.message;
  int count = 0;
  ((record.numbers[count++] = FaultRecord::Number(numbers)), ...);
}

}  // namespace nbla::cuda
