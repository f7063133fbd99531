// Pieces that formulas of several families share. All can be differentiated without overflowing.
#pragma once

#include <cfloat>

#include "formulas/formula.hpp"

namespace nbla::formulas {

// A NaN stays.
template <class V> NBLA_INLINE V clamp(V x, double low, double high) {
  return at_most(at_least(x, low), high);
}

// x without its infinities, for formulas that multiply it by something that vanishes there.
template <class V> NBLA_INLINE V finite_part(V x) { return clamp(x, -FLT_MAX, FLT_MAX); }

// `value`, negated where x < 0. Unlike abs and copysign, a pair of these has the right slope at -0 too.
template <class V> NBLA_INLINE V negate_below_zero(V value, V x) { return select(x < 0, -value, value); }

// `above` where x > 0, `below` where x <= 0, and NaN where x is.
template <class V> NBLA_INLINE V step(V x, double below, double above) {
  return select(x > 0, above, select(x <= 0, below, x));
}

// s = 1 / (1 + e^-x) and its slope s (1 - s), both accurate in either tail.
template <class V> struct Logistic {
  V value, slope;
};

template <class V> NBLA_INLINE Logistic<V> logistic(V x) {
  const V e = exp(-abs(x)), larger = 1 / (1 + e), smaller = e * larger;
  return {select(x < 0, smaller, larger), smaller * larger};
}

// log(1 + e^x) - max(x, 0)
template <class V> NBLA_INLINE V softplus_excess(V x) { return log1p(exp(-abs(x))); }

}  // namespace nbla::formulas
