// The product of cache-sized operands, on the calling thread. Matrix products, convolutions and attention
// all come down to it.
#pragma once

#include "kernels/gemm/finish.hpp"
#include "kernels/gemm/prefetcher.hpp"

namespace nbla::kernels::NBLA_ISA {

// A stride for rows of `floats` and a vector to spare. It is an odd number of cache lines, so that the rows
// fall in all sets of the cache.
NBLA_INLINE int64_t spread_stride(int64_t floats) {
  return (ceil_div(floats + lanes, line_floats) | 1) * line_floats;
}

// The micro-kernel keeps a tile of c in registers, at most this many vectors wide.
constexpr int tile_vectors = vector_registers / 8;
constexpr int64_t widest_panel = tile_vectors * lanes;

// A tile is 6 rows high at full width and 8 when narrower, so this many rows always make whole tiles.
constexpr int64_t row_unit = 24;

// b is read in panels, each as wide as a tile. This width covers `columns` with the fewest and most even
// ones.
NBLA_INLINE int64_t panel_width(int64_t columns) { return even_block(columns, widest_panel, lanes); }

// Element (k, j) is at data[j / width * stride + k * step + j % width]. Rows are read in whole vectors.
// A width of 1, with a step of 1 in both a and b, asks for dot products, whose vectors run along the depth.
struct Panels {
  const float* data;
  int64_t width, step, stride;
};

// Makes a product the sum of `count` products, whose rows of a lie anywhere: a convolution has one for each
// tap.
struct Segments {
  int64_t count;
  const float* const* rows;  // row i of segment s starts at rows[s * stride + i]
  int64_t stride;
  const int64_t* b_offsets;  // segment s starts b_offsets[s] floats into each panel
};

// c (rows x columns) = a (rows x depth) b (depth x columns).
struct Block {
  int64_t rows, columns, depth;
  const float* a = nullptr;  // element (i, k) is at i * a_row + k * a_step
  int64_t a_row = 0, a_step = 1;
  const Segments* segments = nullptr;  // replaces a and a_row
  Panels b;
  float* c;
  int64_t c_row;
  const int64_t* c_offsets = nullptr;  // where each row of c starts, if not at multiples of c_row

  // What to fetch meanwhile: whatever the caller needs next, or the next few rows of a, c and the addend.
  // Streaming is for plain rows of a and c that are too many to be in the cache.
  Prefetcher* prefetcher = nullptr;
  bool streams = false;

  NBLA_INLINE int64_t row_offset(int64_t row) const { return c_offsets ? c_offsets[row] : row * c_row; }
};

// Whether dot products are the faster way to compute this many columns.
NBLA_INLINE bool suits_dots(int64_t columns, int64_t depth, int64_t segments = 1) {
  return columns <= lanes / 2 && 4 * columns * (segments * ceil_div(depth, lanes) + 6) < 3 * segments * depth;
}

// Vector multiply-adds.
NBLA_INLINE int64_t product_work(int64_t rows, int64_t columns, int64_t depth) {
  return rows * ceil_div(columns, lanes) * depth;
}

// Each element is summed in order of segment and depth, so it does not depend on how a product is cut into
// rows and columns.
void multiply(const Block& block, const Epilogue& epilogue);

// For a b that is still in memory: each panel is fetched during the one before it, and `next` during the
// last.
void multiply_cold(const Block& block, const Epilogue& epilogue, const float* next);

// What `multiply` does, short of the activation, for panels of width 1.
void multiply_by_dots(const Block& block, const Epilogue& epilogue);

}  // namespace nbla::kernels::NBLA_ISA
