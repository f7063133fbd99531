// Many small copies in one launch. Their table is the kernel's argument, so that a graph can record it.
#include "core/integers.hpp"
#include "cuda/kernels/copy.hpp"
#include "cuda/kernels/floats.hpp"
#include "cuda/launch.hpp"

namespace nbla::cuda {
namespace {

constexpr int elements_per_thread = 4;
constexpr int64_t piece_length = elements_per_thread * hardware::block_size;

// The source has three loops. The target is written in order.
struct TabledCopy {
  Floats from, to;
  uint32_t first_piece, count, inner_size, middle_size;
  int32_t inner_stride, middle_stride, outer_stride;
};

struct CopyTable {
  static constexpr int capacity = 63;  // within a kernel's 4 KiB

  TabledCopy copies[capacity];
  int size = 0;
  int64_t pieces = 0;

  NBLA_DEVICE void operator()(int64_t thread) const {
    const int64_t piece = thread / hardware::block_size;
    int number = 0;
    for (int step = (capacity + 1) / 2; step > 0; step /= 2) {
      if (number + step < size && copies[number + step].first_piece <= piece) number += step;
    }
    const TabledCopy& copy = copies[number];
    const uint32_t first = (piece - copy.first_piece) * piece_length + thread % hardware::block_size;
    for (int k = 0; k < elements_per_thread; ++k) {
      const uint32_t i = first + k * hardware::block_size;
      if (i >= copy.count) return;
      const uint32_t row = i / copy.inner_size;
      copy.to.set(i, copy.from[int64_t{i % copy.inner_size} * copy.inner_stride +
                               int64_t{row % copy.middle_size} * copy.middle_stride +
                               int64_t{row / copy.middle_size} * copy.outer_stride]);
    }
  }
};

bool fits_table(const LoopNest& nest) {
  return nest.loops.size() <= 3 && nest.count() <= INT32_MAX &&
         std::ranges::all_of(nest.loops,
                             [](const auto& loop) { return std::abs(loop.strides[0]) <= INT32_MAX; });
}

}  // namespace

void copy_floats_on_device(Gpu& gpu, std::span<const solvers::ArrayCopy> copies) {
  CopyTable table{};
  const auto launch = [&] {
    for_each(gpu, table.pieces * hardware::block_size, table);
    table = {};
  };
  for (const auto& [from, to] : copies) {
    if (to.shape.count() == 0) continue;
    const Layout* const arrays[] = {&from, &to};
    LoopNest nest(to.shape, to.order(), arrays, 2);
    if (!fits_table(nest)) {
      const Floats source(from), target(to);
      for_each_iteration<2>(gpu, nest, [=] NBLA_DEVICE(Offsets<2> at) { target.set(at[1], source[at[0]]); });
      continue;
    }
    const int64_t count = nest.count();
    const LoopNest::Loop inner = nest.take_innermost(), middle = nest.take_innermost(),
                         outer = nest.take_innermost();
    table.copies[table.size++] = {Floats(from),
                                  Floats(to),
                                  uint32_t(table.pieces),
                                  uint32_t(count),
                                  uint32_t(inner.size),
                                  uint32_t(middle.size),
                                  int32_t(inner.strides[0]),
                                  int32_t(middle.strides[0]),
                                  int32_t(outer.strides[0])};
    table.pieces += ceil_div(count, piece_length);
    if (table.size == CopyTable::capacity) launch();
  }
  launch();
}

}  // namespace nbla::cuda
