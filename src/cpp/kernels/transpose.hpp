// Transposition in registers.
#pragma once

#include "kernels/range.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

// Exchanges the lanes of a whose number has the bit `distance` with the lanes of b whose number has not.
template <int distance>
NBLA_INLINE void exchange(Vec& a, Vec& b) {
  [&]<int... i>(Floats x, Floats y, std::integer_sequence<int, i...>) NBLA_INLINE_LAMBDA {
    a = __builtin_shufflevector(x, y, (i & distance ? lanes + i - distance : i)...);
    b = __builtin_shufflevector(x, y, (i & distance ? lanes + i : i + distance)...);
  }(a.raw, b.raw, std::make_integer_sequence<int, lanes>());
}

template <int distance = lanes / 2>
NBLA_INLINE void transpose_square(Vec (&rows)[lanes]) {
  if constexpr (distance > 0) {
#pragma GCC unroll 16
    for (int row = 0; row < lanes; ++row) {
      if (!(row & distance)) exchange<distance>(rows[row], rows[row + distance]);
    }
    transpose_square<distance / 2>(rows);
  }
}

// Lane i of the result is the sum of the lanes of vectors[i], in an order that does not depend on i or
// `count`.
template <int distance = 1, int count>
NBLA_INLINE Vec sums_of_lanes(const Vec (&vectors)[count]) {
  if constexpr (distance == lanes) {
    return vectors[0];
  } else {
    Vec halved[(count + 1) / 2];
#pragma GCC unroll 8
    for (int i = 0; i < count; i += 2) {
      Vec a = vectors[i], b = vectors[i + 1 < count ? i + 1 : i];
      exchange<distance>(a, b);
      halved[i / 2] = a + b;
    }
    return sums_of_lanes<2 * distance>(halved);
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
