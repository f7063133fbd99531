// What Gaussian elimination does with its pivots.
#pragma once

#include <math.h>

#include "core/macros.hpp"

namespace nbla::kernels {

// A product with an exponent of its own, so that it cannot overflow on the way.
struct PivotProduct {
  double fraction = 1, exponent = 0;

  NBLA_INLINE void multiply(double factor) {
    fraction *= factor;
    for (; ::fabs(fraction) > 0x1p300 && ::fabs(fraction) < HUGE_VAL; exponent += 300) fraction *= 0x1p-300;
    for (; ::fabs(fraction) < 0x1p-300 && fraction != 0; exponent -= 300) fraction *= 0x1p300;
  }
  NBLA_INLINE double value() const {
    return exponent == 0 || fraction == 0 ? fraction : fraction * ::exp2(exponent);
  }
  NBLA_INLINE double log_of_size() const { return ::log(::fabs(fraction)) + exponent * ::log(2.0); }
};

// Far below what float32 can tell from zero, beside elements whose size is up to `largest`.
NBLA_INLINE double negligible_beside(double largest) {
  return 0x1p-40 * (largest > 0x1p-126 ? largest : 0x1p-126);
}

}  // namespace nbla::kernels
