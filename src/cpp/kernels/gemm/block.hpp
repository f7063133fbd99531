// The product of cache-sized operands, on the calling thread. Matrix products, convolutions and attention
// all come down to it.
#pragma once

#include "kernels/gemm/finish.hpp"
#include "kernels/range.hpp"

namespace nbla::kernels::NBLA_ISA {

constexpr int64_t line_floats = 16;  // of a cache line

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

  // Set this if b has to come from memory. Each panel is then fetched while the one before it is in use, and
  // during the last one, the panel that starts here.
  const float* upcoming = nullptr;
};

// Each element is summed in order of segment and depth, so it does not depend on how a product is cut into
// rows and columns.
void multiply(const Block& block, const Epilogue& epilogue);

}  // namespace nbla::kernels::NBLA_ISA
