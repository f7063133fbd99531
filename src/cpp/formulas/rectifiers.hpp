#pragma once

#include "formulas/formula.hpp"
#include "schema/rectifiers.hpp"

namespace nbla::formulas {

struct SlopedReLU : schema::SlopedReLU {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0};
  template <class V> NBLA_INLINE V value(V x, V slope) const { return select(x < 0, slope * x, x); }
  template <class V> NBLA_INLINE V grad0(V dy, V x, V slope) const { return select(x < 0, slope * dy, dy); }
  template <class V> NBLA_INLINE V grad1(V dy, V x) const { return select(x < 0, dy * x, 0); }
};

// y = max(x, 0) - a Phi(-a), with a = |x| and the normal distribution function Phi.
struct ExactGELU : schema::ExactGELU {
  static constexpr double vanishes = 13;  // Phi(-13) rounds to 0
  template <class V> NBLA_INLINE V value(V x) const {
    const V a = at_most(abs(x), vanishes);
    // log Phi(-a). Fit: 3e-8 in Phi.
    V p = fma(a, -9.3122155e-07, 1.5396216e-05);
    p = fma(fma(fma(p, a, -7.5147231e-05), a, -0.00021781434), a, 0.0050455675);
    p = fma(fma(fma(fma(p, a, -0.03648253), a, -0.31827049), a, -0.79788845), a, -0.69314712);
    return at_least(x, 0) - a * exp(p);
  }
};

}  // namespace nbla::formulas
