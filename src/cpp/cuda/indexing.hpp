// From a thread's number to positions in arrays.
#pragma once

#include "core/error.hpp"
#include "core/loop_nest.hpp"
#include "cuda/divisor.hpp"

namespace nbla::cuda {

template <int arrays>
struct Offsets {
  int64_t of[arrays];

  NBLA_INLINE int64_t operator[](int array) const { return of[array]; }
};

constexpr int most_indexed_loops = 8;

// A LoopNest as a plain value: it gives the offset in each array of an iteration, counted in elements.
template <int arrays>
class Indexer {
 public:
  // `nest` may have up to `most_indexed_loops` loops.
  explicit Indexer(const core::LoopNest& nest) : loops_(nest.loops.size()), count_(nest.count()) {
    NBLA_REQUIRE(loops_ <= most_indexed_loops, "a kernel can walk {} axes, got {}", most_indexed_loops,
                 loops_);
    for (int level = 0; level < loops_; ++level) {
      const core::LoopNest::Loop& loop = nest.loops[loops_ - 1 - level];
      sizes_[level] = Divisor(loop.size);
      for (int i = 0; i < arrays; ++i) strides_[level][i] = loop.strides[i];
    }
  }

  NBLA_INLINE int64_t count() const { return count_; }

  NBLA_INLINE Offsets<arrays> operator()(int64_t index) const {
    Offsets<arrays> offsets{};
    for (int level = 0; level < most_indexed_loops && level < loops_; ++level) {
      Divisor::Result step{0, index};
      if (level + 1 < loops_) step = sizes_[level].divide(index);
      for (int i = 0; i < arrays; ++i) offsets.of[i] += step.remainder * strides_[level][i];
      index = step.quotient;
    }
    return offsets;
  }

 private:
  int loops_;
  int64_t count_;
  Divisor sizes_[most_indexed_loops];  // innermost first
  int64_t strides_[most_indexed_loops][arrays] = {};
};

// For a nest of any depth: calls launch(indexer, first) on the host for each iteration of the loops that an
// Indexer has no room for, which is nearly always once. `first` holds the offsets that the indexer's add to.
template <int arrays, class Launch>
void for_each_slab(core::LoopNest nest, const Launch& launch) {
  core::LoopNest outer(arrays);
  while (nest.loops.size() > most_indexed_loops) outer.loops.push_back(nest.take(0));
  const Indexer<arrays> indexer(nest);
  for (int64_t slab = 0; slab < outer.count(); ++slab) {
    Offsets<arrays> first{};
    outer.locate(slab, first.of);
    launch(indexer, first);
  }
}

}  // namespace nbla::cuda
