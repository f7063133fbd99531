// Runs of bfloat16, the upper half of a float32. The loops are on integers, so every processor gives the same
// bits.
#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

constexpr uint16_t bfloat16_nan = 0x7fc0;

// To the nearest, and halves to even. What is finite stays so.
NBLA_KERNEL(narrow_to_bfloat16, void(const float* from, uint16_t* to, int64_t count));
NBLA_KERNEL(widen_bfloat16, void(const uint16_t* from, float* to, int64_t count));

}  // namespace nbla::kernels
