// Cutting images into Winograd tiles, and taking tiles to the transformed domain and back.
//
// There a convolution is one matrix product for each point of the tile. Taps along the axes that are not
// transformed count as further input channels. A dilated convolution tiles each of its interleaved images.
#pragma once

#include "kernels/convolution/algorithm.hpp"
#include "kernels/gemm/block.hpp"

namespace nbla::kernels::NBLA_ISA {

// A matrix for each point: element (row, column) of point p is at p * point + row * row_stride + column.
struct PointMatrices {
  float* data;
  int64_t point, row;
  int64_t floats = 0;  // in all

  NBLA_INLINE static PointMatrices shaped(int64_t points, int64_t rows, int64_t columns) {
    const int64_t row = round_up(columns, lanes), point = spread_stride(rows * row);
    return {nullptr, point, row, points * point};
  }
  NBLA_INLINE float* end() const { return data + floats; }
  NBLA_INLINE float* of(int64_t p) const { return data + p * point; }
};

// Where the pixels of some tiles are: those of tile t start at offsets[t * stride], row by row. Padding is
// -1.
struct TilePixels {
  const int64_t* offsets;
  int64_t tiles, stride;
};

// What to prefetch for some tiles: `floats` of each pixel from their first to their last. Nothing if most of
// those belong to other tiles.
Region region_of(TilePixels pixels, const float* image, int64_t floats, int64_t channels);

// The transforms of one size of tile. Those that write PointMatrices write whole vectors.
struct TileKind {
  int64_t height, width, taps, points;

  // A row for each tile, from its pixels.
  void (*inputs)(const float* image, TilePixels pixels, int64_t channels, PointMatrices to);
  void (*output_gradients)(const float* image, TilePixels pixels, int64_t channels, PointMatrices to);
  void (*outputs)(PointMatrices from, TilePixels pixels, int64_t channels, float* image,
                  const Epilogue& epilogue);

  // `count` floats for each point, from as many for each tap, which start at `tap_offsets`; and back.
  void (*weights)(const float* from, const int64_t* tap_offsets, int64_t count, PointMatrices to);
  void (*weight_gradients)(PointMatrices from, int64_t count, float* to, int64_t tap_stride);
};

extern const TileKind tiles_4x4, tiles_2x2, tiles_1x4;

// The tiles of a whole batch, numbered in the order of their pixels.
class Tiling {
 public:
  static bool suits(const Mapping& mapping, const TileKind& kind);
  Tiling(const Mapping& mapping, const TileKind& kind);

  // Each writes offsets in floats to `table`. Sources are listed for every outer tap in turn.
  TilePixels locate_sources(Range tiles, int64_t* table) const;
  TilePixels locate_targets(Range tiles, int64_t* table) const;
  NBLA_INLINE int64_t table_entries(int64_t tiles) const { return tiles * outer_taps * kind.points; }

  // Rows of (outer taps, channels).
  void transform_sources(const float* source, TilePixels pixels, int64_t channels, PointMatrices to) const;

  // Of taking one vector of channels of one tile to the transformed domain or back.
  NBLA_INLINE Cost transform_cost() const { return 3.0 * kind.points; }

  const Mapping& mapping;
  const TileKind& kind;
  const Phase phase;
  int64_t outer_taps, count;

 private:
  Phase grid_;  // has a position for each tile
};

}  // namespace nbla::kernels::NBLA_ISA
