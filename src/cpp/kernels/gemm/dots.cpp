// Products with so few columns, or rows, that the lanes of a vector are better spent on the depth.
#include "kernels/gemm/block.hpp"
#include "kernels/transpose.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// Tiles that hang over the edge of the block repeat its last row or column.
template <int rows, int columns>
void dot_tile(const Block& block, const Epilogue& epilogue, int64_t row, int64_t column) {
  Vec sums[rows][columns] = {};
  const Segments* segments = block.segments;
  for (int64_t s = 0, count = segments ? segments->count : 1; s < count; ++s) {
    const float *a[rows], *b[columns];
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      const int64_t i = lesser(row + r, block.rows - 1);
      a[r] = segments ? segments->rows[s * segments->stride + i] : block.a + i * block.a_row;
    }
#pragma GCC unroll 8
    for (int j = 0; j < columns; ++j) {
      b[j] = block.b.data + lesser(column + j, block.columns - 1) * block.b.stride +
             (segments ? segments->b_offsets[s] : 0);
    }
    for_each_vector(block.depth, [&](int64_t k, int64_t n) NBLA_INLINE_LAMBDA {
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) {
        const Vec factor = Vec::load(a[r] + k, n);
#pragma GCC unroll 8
        for (int j = 0; j < columns; ++j) sums[r][j] = fma(factor, Vec::load(b[j] + k, n), sums[r][j]);
      }
    });
  }

  const int64_t width = lesser(columns, block.columns - column);
  static_assert(columns <= lanes);
  const Finisher finisher(epilogue, column, width);
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r) {
    if (row + r >= block.rows) break;
    finisher.store(sums_of_lanes(sums[r]), block.c, column + block.row_offset(row + r));
  }
}

template <int rows, int columns>
void dot_tiles(const Block& block, const Epilogue& epilogue) {
  for (int64_t column = 0; block.rows < rows * 2 && column < block.columns; column += columns) {
    for (int64_t row = 0; row < block.rows; row += rows)
      dot_tile<rows, columns>(block, epilogue, row, column);
  }
  for (int64_t row = 0; block.rows >= rows * 2 && row < block.rows; row += rows) {
    for (int64_t column = 0; column < block.columns; column += columns)
      dot_tile<rows, columns>(block, epilogue, row, column);
  }
}

}  // namespace

void multiply_by_dots(const Block& block, const Epilogue& epilogue) {
  constexpr int rows_of_four = vector_registers / 16 + 2;
  if (block.columns == 1) return dot_tiles<6, 1>(block, epilogue);
  if (block.rows == 1) return dot_tiles < 1, lanes<8 ? 4 : 8>(block, epilogue);
  if (block.columns == 2) return dot_tiles<4, 2>(block, epilogue);
  if (block.columns == 3 || block.columns == 5 || block.columns == 6) return dot_tiles<4, 3>(block, epilogue);
  dot_tiles<rows_of_four, 4>(block, epilogue);
}

}  // namespace nbla::kernels::NBLA_ISA
