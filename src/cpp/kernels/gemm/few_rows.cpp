// A few rows times packed weights that are still in memory.
#include "kernels/gemm/weight_panels.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int most_weight_tile_rows = 6;
constexpr int burst = 8;  // steps of the depth between prefetches

constexpr int most_weight_streams(int rows) { return most_weight_tile_rows / rows; }

// Some rows, and one block of the depth of one or more panels.
struct WeightTile {
  int64_t row, column, depth;
  int64_t panel_step;  // between its panels
  const float* a;
  const char* b;
  // In each burst it fetches so many lines, and moves on by `ahead_step` bytes.
  uintptr_t ahead;
  int64_t ahead_lines, ahead_step;
};

// The scale is a rounding of its own, as in a tile of many rows.
template <int rows>
[[gnu::noinline]] void finish_weight_panel(const FewRows& __restrict product, int64_t row, int64_t column,
                                           const Vec (&sums)[tile_vectors][rows],
                                           const Epilogue& __restrict epilogue) {
  const Vec scale = epilogue.scale;
  Epilogue unscaled = epilogue;
  unscaled.scale = 1;
  for (int v = 0; v < tile_vectors && column < product.columns; ++v, column += lanes) {
    const Finisher finisher(unscaled, column, lesser(lanes, product.columns - column));
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r)
      finisher.store(sums[v][r] * scale, product.c, (row + r) * product.c_row + column);
  }
}

template <WeightFormat format, int rows, int panels>
void multiply_weight_tile(const FewRows& __restrict product, const WeightTile& __restrict tile,
                          const Epilogue& __restrict epilogue) {
  const int64_t a_row = product.a_row, stream_bytes = tile.panel_step * product.b.panel_bytes;
  Vec sums[panels][tile_vectors][rows] = {};
  const float* a = tile.a;
  const char* b = tile.b;
  const auto step = [&](int k) NBLA_INLINE_LAMBDA {
#pragma GCC unroll 8
    for (int p = 0; p < panels; ++p) {
      Vec b_row[tile_vectors];
      load_panel_row<format>(b + p * stream_bytes + k * panel_row_bytes(format), b_row);
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) {
        const Vec factor = a[r * a_row + k];
#pragma GCC unroll 4
        for (int v = 0; v < tile_vectors; ++v) sums[p][v][r] = fma(factor, b_row[v], sums[p][v][r]);
      }
    }
  };
  int64_t left = tile.depth;
  for (uintptr_t ahead = tile.ahead; left >= burst; left -= burst, ahead += tile.ahead_step) {
    for (int64_t line = 0; line < tile.ahead_lines; ++line)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + line * line_bytes), 0, 2);
#pragma GCC unroll burst
    for (int k = 0; k < burst; ++k) step(k);
    a += burst;
    b += burst * panel_row_bytes(format);
  }
  for (; left > 0; --left, ++a, b += panel_row_bytes(format)) step(0);

#pragma GCC unroll 8
  for (int p = 0; p < panels; ++p) {
    Vec results[tile_vectors][rows];  // a copy, so that the sums stay in registers until here
#pragma GCC unroll 24
    for (int i = 0; i < tile_vectors * rows; ++i) results[i / rows][i % rows] = sums[p][i / rows][i % rows];
    finish_weight_panel(product, tile.row, tile.column + p * tile.panel_step * widest_panel, results,
                        epilogue);
  }
}

using WeightTileKernel = void (*)(const FewRows&, const WeightTile&, const Epilogue&);

// Indexed by rows - 1 and panels - 1.
struct WeightTileKernels {
  WeightTileKernel of[most_weight_tile_rows][most_weight_tile_rows];
};

template <WeightFormat format, int rows = most_weight_tile_rows, int panels = most_weight_streams(rows)>
constexpr WeightTileKernels list_weight_tile_kernels(WeightTileKernels kernels = {}) {
  kernels.of[rows - 1][panels - 1] = multiply_weight_tile<format, rows, panels>;
  if constexpr (panels > 1)
    return list_weight_tile_kernels<format, rows, panels - 1>(kernels);
  else if constexpr (rows > 1)
    return list_weight_tile_kernels<format, rows - 1>(kernels);
  else
    return kernels;
}

// In the order of WeightFormat.
constexpr WeightTileKernels weight_tile_kernels[] = {
    list_weight_tile_kernels<WeightFormat::float32>(), list_weight_tile_kernels<WeightFormat::bfloat16>(),
    list_weight_tile_kernels<widens_float16 ? WeightFormat::float16 : WeightFormat::float32>()};

}  // namespace

void multiply_few_rows(const FewRows& product, const Epilogue& epilogue) {
  const WeightTileKernels& kernels = weight_tile_kernels[static_cast<int>(product.b.format)];
  const int64_t row_bytes = panel_row_bytes(product.b.format);
  const int64_t tiles = ceil_div(product.rows, most_weight_tile_rows);
  const int64_t height = product.rows / tiles, higher_tiles = product.rows % tiles;
  const int64_t most = tiles == 1 ? most_weight_streams(static_cast<int>(height)) : 1;
  const PanelStreams streams(ceil_div(product.columns, widest_panel), most);
  const int64_t ahead_step = ceil_div(burst * row_bytes, tiles);
  const int64_t ahead_lines = most > 1 ? 0 : ceil_div(ahead_step, line_bytes);

  for (int64_t step = 0; step < streams.length; ++step) {
    const char* const panel = product.b.data + step * product.b.panel_bytes;
    const int64_t panels = streams.count_at(step);
    for (int64_t k = 0; k < product.depth; k += product.depth_block) {
      const int64_t depth = lesser(product.depth_block, product.depth - k);
      const bool is_last = k + depth == product.depth;
      const Epilogue term = for_term(epilogue, product.c, k == 0, is_last);
      const uintptr_t next_block =
          reinterpret_cast<uintptr_t>(panel) + (is_last ? product.b.panel_bytes : (k + depth) * row_bytes);
      WeightTile tile{
          0,          step * widest_panel, depth,     streams.length, product.a + k, panel + k * row_bytes,
          next_block, ahead_lines,         ahead_step};
      for (int64_t t = 0; t < tiles; ++t) {
        const int64_t rows = height + (t < higher_tiles);
        kernels.of[rows - 1][panels - 1](product, tile, term);
        tile.row += rows;
        tile.a += rows * product.a_row;
        tile.ahead += depth / burst * ahead_step;
      }
    }
  }
  activate(epilogue, product.c, product.rows, product.columns, product.c_row);
}

}  // namespace nbla::kernels::NBLA_ISA
