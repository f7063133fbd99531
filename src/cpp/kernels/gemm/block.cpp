// The micro-kernel, and the loops that cover a block with its tiles.
#include "kernels/gemm/block.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int tile_rows(int vectors) { return vectors == tile_vectors ? 6 : 8; }

// With narrow vectors, counting the steps would take a noticeable share of the instructions.
constexpr int depth_unrolling = vector_registers == 16 ? 4 : 1;

struct RegisterTile {
  int64_t row, column;
  int64_t last_lanes;  // the columns in the last vector
  const float* b;
  Prefetcher* prefetcher;
};

template <int rows, int vectors>
NBLA_INLINE void accumulate_products(Vec (&sums)[rows][vectors], const float* const (&a)[rows],
                                     const float* b, const Block& block, Prefetcher* prefetcher) {
  const int64_t a_step = block.a_step, b_step = block.b.step, burst = prefetcher ? 32 : block.depth;
  for (int64_t rest = block.depth, at = 0; rest > 0; rest -= burst) {
    int64_t left = lesser(rest, burst);
    if (prefetcher) prefetcher->advance(left * rows * vectors);
#pragma GCC unroll depth_unrolling
    for (; left > 0; --left) {
      Vec b_row[vectors];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) b_row[v] = Vec::load(b + v * lanes);
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) {
        const Vec factor = a[r][at];
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v) sums[r][v] = fma(factor, b_row[v], sums[r][v]);
      }
      at += a_step;
      b += b_step;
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
NBLA_INLINE void multiply_tile(const Block& block, const Epilogue& epilogue, const RegisterTile& tile) {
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
    accumulate_products(sums, a, b, block, tile.prefetcher);
  }

  int64_t offsets[rows];
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r) {
    offsets[r] = tile.column + block.row_offset(tile.row + r);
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

// `count` tiles, one below the other.
template <int rows, int vectors>
void multiply_tiles(const Block& __restrict block, const Epilogue& __restrict epilogue,
                    const RegisterTile& first, int64_t count) {
  for (RegisterTile tile{first.row, first.column, first.last_lanes, first.b, first.prefetcher}; count > 0;
       --count, tile.row += rows)
    multiply_tile<rows, vectors>(block, epilogue, tile);
}

using TileKernel = void (*)(const Block&, const Epilogue&, const RegisterTile&, int64_t);

// Indexed by vectors - 1 and rows - 1.
struct RegisterTileKernels {
  TileKernel of[tile_vectors][8];
};

template <int vectors = tile_vectors, int rows = tile_rows(vectors)>
constexpr RegisterTileKernels list_register_tile_kernels(RegisterTileKernels kernels = {}) {
  kernels.of[vectors - 1][rows - 1] = multiply_tiles<rows, vectors>;
  if constexpr (rows > 1)
    return list_register_tile_kernels<vectors, rows - 1>(kernels);
  else if constexpr (vectors > 1)
    return list_register_tile_kernels<vectors - 1>(kernels);
  else
    return kernels;
}
constexpr RegisterTileKernels tile_kernels = list_register_tile_kernels();

NBLA_INLINE void multiply_panel(const Block& block, const Epilogue& epilogue, Range rows, int64_t column,
                                const float* b, Prefetcher* prefetcher) {
  const int64_t columns = lesser(block.b.width, block.columns - column);
  const int vectors = static_cast<int>(ceil_div(columns, lanes));
  const int64_t most = tile_rows(vectors);
  RegisterTile tile{rows.begin, column, columns - (vectors - 1) * lanes, b, prefetcher};
  const auto run = [&](int64_t height, int64_t count) NBLA_INLINE_LAMBDA {
    if (height * count > 0) tile_kernels.of[vectors - 1][height - 1](block, epilogue, tile, count);
    tile.row += height * count;
  };
  // A low tile loads as much of b as a whole one, in less time, so the heights are kept even.
  const int64_t tiles = vectors == tile_vectors ? ceil_div(rows.size(), tile_rows(tile_vectors))
                                                : ceil_div(rows.size(), tile_rows(1));
  const int64_t missing_rows = tiles * most - rows.size();
  if (missing_rows <= tiles) {
    run(most, tiles - missing_rows);
    return run(most - 1, missing_rows);
  }
  run(rows.size() / tiles + 1, rows.size() % tiles);
  run(rows.size() / tiles, tiles - rows.size() % tiles);
}

void activate_rows(const Block& block, const Epilogue& epilogue, Range rows) {
  if (!block.c_offsets) {
    return activate(epilogue, block.c + rows.begin * block.c_row, rows.size(), block.columns, block.c_row);
  }
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    activate(epilogue, block.c + block.c_offsets[row], 1, block.columns, 0);
  }
}

// A few rows cross all panels before the next few start, so a and c stream through the cache once.
void multiply_from(int64_t first, const Block& block, const Epilogue& epilogue) {
  Prefetcher* prefetcher = block.prefetcher && !block.prefetcher->empty() ? block.prefetcher : nullptr;
  const int64_t height = block.columns <= block.b.width && !block.streams ? 4 * row_unit : row_unit;
  for (Range rows{first, first}; rows.end < block.rows;) {
    rows = {rows.end, block.rows - rows.end < height + row_unit / 2 ? block.rows : rows.end + height};
    Prefetcher next_rows;
    if (block.streams) {
      const int64_t count = lesser(height, block.rows - rows.end), offset = rows.end * block.c_row;
      if (block.a) next_rows.add({block.a + rows.end * block.a_row, block.depth, count, block.a_row});
      if (epilogue.addend && epilogue.addend != block.c)
        next_rows.add({epilogue.addend + offset, block.columns, count, block.c_row});
      next_rows.add({block.c + offset, block.columns, count, block.c_row});
      next_rows.pace(product_work(rows.size(), block.columns, block.depth));
      prefetcher = &next_rows;
    }
    const float* b = block.b.data;
    for (int64_t column = 0; column < block.columns; column += block.b.width, b += block.b.stride) {
      multiply_panel(block, epilogue, rows, column, b, prefetcher);
    }
    if (epilogue.activation) activate_rows(block, epilogue, rows);
  }
}

}  // namespace

void multiply(const Block& block, const Epilogue& epilogue) {
  if (block.b.width == 1) {
    multiply_by_dots(block, epilogue);
    if (epilogue.activation) activate_rows(block, epilogue, {0, block.rows});
    return;
  }
  multiply_from(0, block, epilogue);
}

void multiply_cold(const Block& block, const Epilogue& epilogue, const float* next) {
  // Enough rows to give each panel time to arrive. The others find b in the cache.
  const Range rows{0, block.rows < 6 * row_unit ? block.rows : 4 * row_unit};
  if (block.b.width == 1) return multiply(block, epilogue);
  const int64_t depth = block.depth * (block.segments ? block.segments->count : 1);
  const float* b = block.b.data;
  for (int64_t column = 0; column < block.columns; column += block.b.width, b += block.b.stride) {
    Prefetcher prefetcher;
    prefetcher.add(
        {column + block.b.width < block.columns ? b + block.b.stride : next, depth * block.b.width});
    prefetcher.pace(product_work(rows.size(), block.b.width, depth));
    multiply_panel(block, epilogue, rows, column, b, rows.size() > 2 ? &prefetcher : nullptr);
  }
  if (epilogue.activation) activate_rows(block, epilogue, rows);
  multiply_from(rows.end, block, epilogue);
}

}  // namespace nbla::kernels::NBLA_ISA
