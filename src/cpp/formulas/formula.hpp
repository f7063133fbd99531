// An elementwise formula is a struct that derives from its generated arguments and has
//
//   template <class V> V value(V x0, V x1, ...) const
//   template <class V> V grad(V dy, ...) const     // grad0, grad1, grad2 where there are several inputs
//   static constexpr GradReads grad_reads{...};    // one entry for each gradient
//
// After dy, a gradient takes what its entry names: inputs in their order, then the result. An input whose
// gradient method is missing gets no gradient. An internal formula may leave all of them out; it is then
// differentiated through the steps of `value`.
//
// V is a SIMD vector in the kernels and a graph value under nn.grad, which gives every higher order. So
// choose with select(condition, a, b); `if` may only test the formula's arguments. Both types have
// + - * /, comparisons (with && || ! on their results), and
//
//   select fma abs min max at_least at_most is_nan copysign rint floor ceil sqrt pow
//   exp expm1 log log1p tanh erf sin cos atan2
//
// and take plain numbers wherever they take a V. Under nn.grad, `select` sends a zero gradient into the
// branch not taken, so that branch must stay finite: clamp its argument.
#pragma once

#include "core/macros.hpp"

namespace nbla::formulas {

// What the gradient of one input reads besides dy. All else may be freed before the backward pass.
enum class Reads : unsigned { nothing = 0, x = 1, x0 = 1, x1 = 2, x2 = 4, y = 128 };

NBLA_INLINE constexpr Reads operator|(Reads a, Reads b) { return Reads(unsigned(a) | unsigned(b)); }

struct GradReads {
  Reads of_input[3];
};

}  // namespace nbla::formulas
