// The micro-kernel, and the loops that cover a block with its tiles.
#include "kernels/gemm/block.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int tile_rows(int vectors) { return vectors == tile_vectors ? 6 : 8; }

struct Tile {
  int64_t row, column;
  int64_t last_lanes;  // the columns in the last vector
  const float* b;
  intptr_t prefetch;  // bytes from each row of b to a line that will be needed later
};

template <int rows, int vectors>
NBLA_INLINE void accumulate(Vec (&sums)[rows][vectors], const float* const (&a)[rows], const float* b,
                            const Block& block, intptr_t prefetch) {
  const int64_t a_step = block.a_step, b_step = block.b.step;
  for (int64_t left = block.depth, at = 0; left > 0; --left, at += a_step, b += b_step) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<intptr_t>(b) + prefetch), 0, 2);
    Vec b_row[vectors];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) b_row[v] = Vec::load(b + v * lanes);
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      const Vec factor = a[r][at];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) sums[r][v] = fma(factor, b_row[v], sums[r][v]);
    }
  }
}

// Calls visit(r, v) for each register of a tile, unrolled so that the tile stays in registers.
template <int rows, int vectors, class Visit>
NBLA_INLINE void for_each_sum(Visit visit) {
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) visit(r, v);
  }
}

template <int rows, int vectors>
void multiply_tile(const Block& block, const Epilogue& epilogue, const Tile& tile) {
  const auto each = [](auto visit) NBLA_INLINE_LAMBDA { for_each_sum<rows, vectors>(visit); };
  Vec sums[rows][vectors];
  each([&](int r, int v) NBLA_INLINE_LAMBDA { sums[r][v] = 0; });

  const Segments* segments = block.segments;
  for (int64_t s = 0, count = segments ? segments->count : 1; s < count; ++s) {
    const float* a[rows];
    const float* b = tile.b;
    if (segments) {
      const float* const* starts = segments->rows + s * segments->stride + tile.row;
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) a[r] = starts[r];
      b += segments->b_offsets[s];
    } else {
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) a[r] = block.a + (tile.row + r) * block.a_row;
    }
    accumulate(sums, a, b, block, tile.prefetch);
  }

  int64_t offsets[rows];
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r) {
    offsets[r] =
        tile.column + (block.c_offsets ? block.c_offsets[tile.row + r] : (tile.row + r) * block.c_row);
  }
  const int64_t last_lanes = tile.last_lanes;
  const auto count = [&](int v) NBLA_INLINE_LAMBDA { return v + 1 < vectors ? lanes : last_lanes; };
  if (epilogue.scale != 1) {
    const Vec scale = epilogue.scale;
    each([&](int r, int v) NBLA_INLINE_LAMBDA { sums[r][v] *= scale; });
  }
  if (const float* bias = epilogue.bias) {
    each([&](int r, int v)
             NBLA_INLINE_LAMBDA { sums[r][v] += Vec::load(bias + tile.column + v * lanes, count(v)); });
  }
  if (const float* addend = epilogue.addend) {
    each([&](int r, int v)
             NBLA_INLINE_LAMBDA { sums[r][v] += Vec::load(addend + offsets[r] + v * lanes, count(v)); });
  }
  if (clamps(epilogue)) {
    const Vec low = epilogue.low, high = epilogue.high;
    each([&](int r, int v) NBLA_INLINE_LAMBDA { sums[r][v] = at_most(at_least(sums[r][v], low), high); });
  }
  float* c = block.c;
  each([&](int r, int v) NBLA_INLINE_LAMBDA { sums[r][v].store(c + offsets[r] + v * lanes, count(v)); });
}

using TileKernel = void (*)(const Block&, const Epilogue&, const Tile&);

// Indexed by vectors - 1 and rows - 1.
struct TileKernels {
  TileKernel of[tile_vectors][8];
};

template <int vectors = tile_vectors, int rows = tile_rows(vectors)>
constexpr TileKernels list_kernels(TileKernels kernels = {}) {
  kernels.of[vectors - 1][rows - 1] = multiply_tile<rows, vectors>;
  if constexpr (rows > 1)
    return list_kernels<vectors, rows - 1>(kernels);
  else if constexpr (vectors > 1)
    return list_kernels<vectors - 1>(kernels);
  else
    return kernels;
}
constexpr TileKernels tile_kernels = list_kernels();

// The tiles of one panel. The first few each fetch one line of every row of the panel at `next`.
NBLA_INLINE void multiply_panel(const Block& block, const Epilogue& epilogue, Range rows, int64_t column,
                                const float* b, const float* next) {
  const int64_t columns = lesser(block.b.width, block.columns - column);
  const int vectors = static_cast<int>(ceil_div(columns, lanes));
  const int64_t most = tile_rows(vectors);
  Tile tile{rows.begin, column, columns - (vectors - 1) * lanes, b, 0};
  for (int64_t fetched = 0; tile.row < rows.end; fetched += line_floats) {
    // Two tiles of middling height are faster than a whole one and a sliver.
    const int64_t left = rows.end - tile.row;
    const int64_t height = left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
    const bool fetches = next && fetched < block.b.width;
    tile.prefetch = fetches ? reinterpret_cast<intptr_t>(next + fetched) - reinterpret_cast<intptr_t>(b) : 0;
    tile_kernels.of[vectors - 1][height - 1](block, epilogue, tile);
    tile.row += height;
  }
}

void activate_rows(const Block& block, const Epilogue& epilogue, Range rows) {
  if (!block.c_offsets) {
    return activate(epilogue, block.c + rows.begin * block.c_row, rows.size(), block.columns, block.c_row);
  }
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    activate(epilogue, block.c + block.c_offsets[row], 1, block.columns, 0);
  }
}

}  // namespace

void multiply(const Block& block, const Epilogue& epilogue) {
  // A few rows cross all panels before the next few start, so a and c stream through the cache once. While b
  // is still on its way from memory, more rows give each panel time to arrive.
  for (Range rows{0, 0}; rows.end < block.rows;) {
    const bool cold = block.upcoming && rows.end == 0;
    const int64_t height = cold ? 4 * row_unit : row_unit;
    rows = {rows.end, block.rows - rows.end < height + row_unit / 2 ? block.rows : rows.end + height};
    const float* b = block.b.data;
    for (int64_t column = 0; column < block.columns; column += block.b.width, b += block.b.stride) {
      const float* next = column + block.b.width < block.columns ? b + block.b.stride : block.upcoming;
      multiply_panel(block, epilogue, rows, column, b, cold ? next : nullptr);
    }
    if (epilogue.activation) activate_rows(block, epilogue, rows);
  }
}

}  // namespace nbla::kernels::NBLA_ISA
