// What the host passes to a chain's kernel. chain_walk.hpp explains the terms.
#pragma once

#include <cstdint>

#include "cuda/divisor.hpp"

namespace nbla::cuda {

// That many blocks fill a GPU. Each has a counter of arrivals, and the next counter is the tail's.
constexpr int most_kept_blocks_with_parts = 512;

constexpr int vector_width = 4;

// As kernels::Reduction, whose header NVRTC cannot read.
enum class Fold : uint8_t { none, sum, product, max, min };

struct ChainArray {
  uint8_t layout, value;
  bool is_float16, is_bfloat16;
  bool is_spread;  // its stride in the innermost loop is 0
  Fold fold;
};

// Positions and terms are counted in steps of the loops, so a whole vector is one.
struct ChainGrid {
  int64_t kept, terms, parts;
  Divisor kept_blocks, neighbours;  // the latter is whichever kind of lanes lies along the innermost loop
  int kept_lanes, term_lanes;
  double* partials;    // (reduced outputs, parts, kept, lanes), if there are several parts
  uint32_t* arrivals;  // for each of the kept blocks, likewise

  NBLA_INLINE int threads() const { return kept_lanes * term_lanes; }
};

// What differs between the launches of one kernel. The walked loops come first, each kind innermost first.
template <int loops, int layouts, int arrays>
struct ChainCall {
  ChainGrid grid;
  Divisor sizes[loops];
  int64_t strides[loops][layouts];
  void* data[arrays];  // the inputs, then the outputs
};

}  // namespace nbla::cuda
