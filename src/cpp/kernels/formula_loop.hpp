#pragma once

#include <cstdint>

namespace nbla::kernels {

// out[i] = formula(in[0][i], in[1][i], ...) for i < count. `formula` points at the formula's arguments.
// `out` may be one of the inputs.
using FormulaLoop = void (*)(const void* formula, const float* const* in, float* out, int64_t count);

constexpr int max_formula_inputs = 8;

// A formula's value, then its gradient for each input that has a loop for it.
struct FormulaLoops {
  FormulaLoop loops[4];
};

}  // namespace nbla::kernels
