#pragma once

#include "formulas/formula.hpp"
#include "schema/arithmetic.hpp"

namespace nbla::formulas {

struct Add2 : schema::Add2 {
  static constexpr GradReads grad_reads{Reads::nothing, Reads::nothing};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return x0 + x1; }
  template <class V> NBLA_INLINE V grad0(V dy) const { return dy; }
  template <class V> NBLA_INLINE V grad1(V dy) const { return dy; }
};

struct Mul2 : schema::Mul2 {
  static constexpr GradReads grad_reads{Reads::x1, Reads::x0};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return x0 * x1; }
  template <class V> NBLA_INLINE V grad0(V dy, V x1) const { return dy * x1; }
  template <class V> NBLA_INLINE V grad1(V dy, V x0) const { return dy * x0; }
};

struct MulScalar : schema::MulScalar {
  static constexpr GradReads grad_reads{Reads::nothing};
  template <class V> NBLA_INLINE V value(V x) const { return x * val; }
  template <class V> NBLA_INLINE V grad(V dy) const { return dy * val; }
};

}  // namespace nbla::formulas
