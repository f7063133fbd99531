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

}  // namespace nbla::formulas
