#pragma once

#include <cstdint>

namespace nbla::kernels {

// out[i] = formula(in[0][i], in[1][i], ...) for i < count. `formula` points at the formula's arguments.
// `out` may be one of the inputs.
using FormulaLoop = void (*)(const void* formula, const float* const* in, float* out, int64_t count);

}  // namespace nbla::kernels
