// Rounding a matrix to *pairs*: words of 32 bits with two bfloat16 that follow each other in a sum. An odd
// depth is filled up with a zero.
#pragma once

#include "kernels/gemm.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

NBLA_INLINE int64_t pair_count(int64_t depth) { return (depth + 1) / 2; }

// For rows that are contiguous along the sum. It writes whole vectors, so `to_row` is a multiple of `lanes`.
void pair_along_rows(const float* from, int64_t from_row, int64_t rows, int64_t depth, float* to,
                     int64_t to_row);

// For a (depth x columns) matrix. Pair p of column j goes to to[j / lanes * vector_stride + p * step + j %
// lanes], and the last vector is filled up with zeros.
void pair_down_columns(const float* from, MatrixStrides strides, int64_t depth, int64_t columns, float* to,
                       int64_t step, int64_t vector_stride);

}  // namespace nbla::kernels::NBLA_ISA
