// Loops along one axis of a dense array.
#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

// An (outer, length, inner) array, as outer * inner lines along its middle axis.
struct Lines {
  int64_t outer, length, inner;
};

// For each line, the position of its first NaN or else of its first extreme. Needs 0 < length < 2^31.
NBLA_KERNEL(arg_extreme, void(Lines lines, bool largest, const float* x, int64_t* index));

// Each step along a line sets state = factor * state + term, in double. One of the two arrays may be null.
// The state starts at 0, or at 1 if there are no terms.
struct Scan {
  const float *factors, *terms;
  bool exclusive;  // y is the state before each step, rather than after it
  bool reverse;

  template <bool has_factors, bool has_terms>
  NBLA_INLINE double step(double state, int64_t at) const {
    if constexpr (has_factors) state *= factors[at];
    if constexpr (has_terms) state += terms[at];
    return state;
  }
};
NBLA_KERNEL(scan_lines, void(Lines lines, Scan scan, float* y));

}  // namespace nbla::kernels
