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

// The memory of a matrix, or none if it has no contiguous axis.
NBLA_INLINE Region region_of(const float* matrix, MatrixStrides strides, int64_t rows, int64_t columns) {
  if (strides.column == 1) return {matrix, columns, rows, strides.row};
  return strides.row == 1 ? Region{matrix, rows, columns, strides.column} : Region{};
}

// What to prefetch for the product that follows, whose a has the same shape and strides.
struct NextBlock {
  const float* a = nullptr;
  Region b = {};
};

// For an a whose rows are not contiguous. If each element would take a cache line of its own, or even a page,
// a few rows at a time are copied first.
void multiply_transposed(const Block& block, const Epilogue& epilogue, NextBlock next);

}  // namespace nbla::kernels::NBLA_ISA
