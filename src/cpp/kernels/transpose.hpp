// Transposition in registers.
#pragma once

#include "kernels/range.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

// Exchanges the off-diagonal blocks of ever smaller squares.
template <int distance = lanes / 2>
NBLA_INLINE void transpose_square(Vec (&rows)[lanes]) {
  if constexpr (distance > 0) {
#pragma GCC unroll 16
    for (int row = 0; row < lanes; ++row) {
      if (row & distance) continue;
      const Floats a = rows[row].raw, b = rows[row + distance].raw;
      [&]<int... i>(std::integer_sequence<int, i...>) NBLA_INLINE_LAMBDA {
        rows[row] = __builtin_shufflevector(a, b, (i & distance ? lanes + i - distance : i)...);
        rows[row + distance] = __builtin_shufflevector(a, b, (i & distance ? lanes + i : i + distance)...);
      }(std::make_integer_sequence<int, lanes>());
    }
    transpose_square<distance / 2>(rows);
  }
}

// Calls use(j, vector) for each column j, in order, of a matrix of at most `lanes` rows. The lanes past the
// last row are zero.
template <class Use>
NBLA_INLINE void for_each_column(const float* from, int64_t row_stride, int64_t rows, int64_t columns,
                                 Use use) {
  for (int64_t first = 0; first < columns; first += lanes) {
    const int64_t count = lesser(lanes, columns - first);
    Vec square[lanes];
    const float* row = from + first;
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i, row += row_stride) square[i] = i < rows ? Vec::load(row, count) : Vec(0);
    transpose_square(square);
#pragma GCC unroll 16
    for (int j = 0; j < lanes; ++j) {
      if (j < count) use(first + j, square[j]);
    }
  }
}

}  // namespace nbla::kernels::NBLA_ISA
