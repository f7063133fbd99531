// Makes SIMD loops of a formula. The generator instantiates this for each one in the schema.
#pragma once

#include "formulas/traits.hpp"
#include "kernels/formula_loop.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {

template <class Method, class Formula>
void formula_loop(const void* arguments, const float* const* in, float* out, int64_t count) {
  // Local copies, which the stores to `out` cannot alias.
  const Formula formula = *static_cast<const Formula*>(arguments);
  const float* operands[Method::operands];
  for (int k = 0; k < Method::operands; ++k) operands[k] = in[k];
  for_each_vector(count, [&](int64_t i, int64_t used) __attribute__((always_inline)) {
    formulas::call<Method>(formula, [&](int k) {
      return Vec::load(operands[k] + i, used);
    }).store(out + i, used);
  });
}

template <class Formula, int input>
constexpr FormulaLoop gradient_loop() {
  using Gradient = formulas::Gradient<Formula, input>;
  if constexpr (Gradient::exists && Gradient::operands > 1) return formula_loop<Gradient, Formula>;
  return nullptr;
}

template <class Formula>
FormulaLoops formula_loops() {
  return {{formula_loop<formulas::Result<Formula>, Formula>, gradient_loop<Formula, 0>(),
           gradient_loop<Formula, 1>(), gradient_loop<Formula, 2>()}};
}

}  // namespace nbla::kernels::NBLA_ISA
