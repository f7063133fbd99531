#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

// y = x cos + turned(x) sin, where `turned` makes (-b, a) of each pair (a, b) in a row.
struct RotaryRow {
  const float *x, *cos, *sin;
  float* y;
};
// A pair is two neighbours if `interleaved`, and else one from each half. `features` is even.
NBLA_KERNEL(rotate_pairs, void(const RotaryRow& row, int64_t features, bool interleaved));

}  // namespace nbla::kernels
