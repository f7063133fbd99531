// Copying matrices into the order that the micro-kernel reads fastest.
#pragma once

#include "kernels/gemm.hpp"
#include "kernels/gemm/block.hpp"

namespace nbla::kernels::NBLA_ISA {

NBLA_INLINE int64_t packed_floats(int64_t depth, int64_t columns, int64_t width) {
  return depth * round_up(columns, width);
}

// Copies a (depth x columns) matrix into dense panels. The last vector of each row is filled up with zeros.
Panels pack_panels(const float* from, MatrixStrides strides, int64_t depth, int64_t columns, int64_t width,
                   float* to);

// to[j * to_row + i] = from[i * from_row + j] for i < rows and j < columns.
void transpose_matrix(const float* from, int64_t from_row, int64_t rows, int64_t columns, float* to,
                      int64_t to_row);

// For an a whose rows are not contiguous, which would take a cache line and often a page for each element.
// Copies it to `buffer`, a few rows at a time, and multiplies from there.
constexpr int64_t copied_rows = 4 * row_unit;
void multiply_copying_a(const Block& block, const Epilogue& epilogue,
                        float* buffer /* copied_rows x depth */);

}  // namespace nbla::kernels::NBLA_ISA
