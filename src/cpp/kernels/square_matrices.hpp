// Factorisations of batches of dense n x n matrices. They work in double, a matrix to a thread.
#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

enum class MatrixFunction { determinant, log_determinant, inverse, cofactors };

// y gets a number for each matrix from the first two functions, and a matrix from the others.
NBLA_KERNEL(eliminate, void(MatrixFunction function, const float* x, float* y, int64_t count, int64_t n));

// The lower factors, from the lower triangles. A matrix that is not positive definite gets -1 as its first
// element, which no factor has.
NBLA_KERNEL(cholesky, void(const float* x, float* y, int64_t count, int64_t n));

}  // namespace nbla::kernels
