#pragma once

#include "formulas/formula.hpp"
#include "schema/normalization.hpp"

namespace nbla::formulas {

// Both subtract the mean first: folded into an offset, it would cancel away the digits of offset data.

struct Normalize : schema::Normalize {
  template <class V> NBLA_INLINE V value(V x, V mean, V inverse_deviation, V gamma, V beta) const {
    return fma((x - mean) * inverse_deviation, gamma, beta);
  }
};

struct NormalizeGradient : schema::NormalizeGradient {
  template <class V> NBLA_INLINE V value(V dy, V x, V mean, V dy_weight, V x_weight, V offset) const {
    return fma(dy, dy_weight, fma(x - mean, x_weight, offset));
  }
};

}  // namespace nbla::formulas
