#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

// Softmax, or its logarithm, of each row of a dense array. y may be x.
NBLA_KERNEL(softmax_rows, void(const float* x, float* y, int64_t rows, int64_t columns, bool logarithm));

}  // namespace nbla::kernels
