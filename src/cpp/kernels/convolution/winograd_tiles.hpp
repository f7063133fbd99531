// Cutting images into Winograd tiles, and taking tiles to the transformed domain and back.
//
// There a convolution is one matrix product for each point of the tile. A window is cut into pieces of as
// many taps as the transforms are made for, and the pieces count as further input channels. With a stride, a
// piece takes every stride-th tap, so that it meets a thinned image at stride 1. A dilated convolution tiles
// each of its interleaved images.
#pragma once

#include "kernels/convolution/algorithm.hpp"
#include "kernels/convolution/winograd_checks.hpp"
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
  int64_t height, width;
  int64_t length;  // of a piece of the window, along an axis that is transformed
  int64_t taps, points;

  // A row for each tile, from its pixels. They are also added to that tile's peak, unless `peaks` is null.
  void (*inputs)(const float* image, TilePixels pixels, int64_t channels, PointMatrices to, Peak* peaks);
  void (*output_gradients)(const float* image, TilePixels pixels, int64_t channels, PointMatrices to);
  void (*outputs)(PointMatrices from, TilePixels pixels, int64_t channels, float* image,
                  const Epilogue& epilogue);

  // `count` floats for each point, from as many for each tap, which start at `tap_offsets`; and back. A tap
  // that only fills up a piece has a negative offset.
  void (*weights)(const float* from, const int64_t* tap_offsets, int64_t count, PointMatrices to);
  void (*weight_gradients)(PointMatrices from, int64_t count, float* to, const int64_t* tap_offsets,
                           Cancellation& cancellation);
};

extern const TileKind tiles_4x4, tiles_2x2, tiles_1x4, tiles_4x4_by_2, tiles_1x4_by_2;
// For windows of one row, as in sound. These have no transforms for the weight gradient.
extern const TileKind tiles_1x4_by_4, tiles_1x4_by_5;

constexpr int64_t most_pieces =
    12;  // of a window. The transformed weights of more would not fit in the cache.

// A dilated row of pixels, along an axis of `size`.
struct GridAxis {
  int64_t first, step, count, size;
};

// How one axis of a phase falls into tiles of `size` positions, and its window into pieces of `length` taps.
class TiledAxis {
 public:
  TiledAxis(const PhaseAxis& axis, int64_t size, int64_t length);

  int64_t tiles() const;
  NBLA_INLINE int64_t pieces() const { return pieces_; }
  NBLA_INLINE int64_t length() const { return length_; }

  // As an index into the whole window, or -1 where the piece is filled up.
  int64_t window_tap(int64_t piece, int64_t tap) const;

  NBLA_INLINE GridAxis sources(int64_t tile, int64_t piece) const {
    return {axis_.origin + start(tile) * axis_.stride + first_taps_[piece] * axis_.dilation,
            position_gap_ * axis_.stride, size_ + length_ - 1, axis_.sources};
  }
  NBLA_INLINE GridAxis targets(int64_t tile) const {
    return {axis_.first + start(tile) * axis_.step, position_gap_ * axis_.step, size_, axis_.targets};
  }

 private:
  // Tiles come in sets of `position_gap_` that interleave.
  NBLA_INLINE int64_t start(int64_t tile) const {
    if (position_gap_ == 1) return tile * size_;
    return tile / position_gap_ * size_ * position_gap_ + tile % position_gap_;
  }

  PhaseAxis axis_;
  int64_t size_, length_;
  // Between a piece's taps and between a tile's positions. Both move the source pixel equally far.
  int64_t tap_gap_ = 1, position_gap_ = 1;
  int64_t pieces_ = 0;  // counted up to one more than the most
  int64_t first_taps_[most_pieces + 1];
};

// The tiles of one phase of a whole batch, numbered in the order of their pixels.
class Tiling {
 public:
  static bool suits(const Mapping& mapping, const TileKind& kind);
  Tiling(const Mapping& mapping, const TileKind& kind, int64_t phase = 0);

  // Each tap of each piece as an index into the whole window, times `scale`; or -1.
  void list_taps(int64_t scale, int64_t* taps) const;

  // Each writes offsets in floats to `table`. Sources are listed for every piece in turn.
  TilePixels locate_sources(Range tiles, int64_t* table) const;
  TilePixels locate_targets(Range tiles, int64_t* table) const;
  NBLA_INLINE int64_t table_entries(int64_t tiles) const { return tiles * pieces * kind.points; }

  // Rows of (pieces, channels).
  void transform_sources(const float* source, TilePixels pixels, int64_t channels, PointMatrices to,
                         Peak* peaks = nullptr) const;

  // Whether a transformed axis has several pieces.
  NBLA_INLINE bool has_wide_window() const { return x_.pieces() > 1 || (kind.height > 1 && y_.pieces() > 1); }

  // Of taking one vector of channels of one tile to the transformed domain or back.
  NBLA_INLINE Cost transform_cost() const { return 3.0 * kind.points; }

  const Mapping& mapping;
  const TileKind& kind;
  int64_t pieces, count;

 private:
  Phase grid_;  // has a position for each tile
  TiledAxis z_, y_, x_;
};

}  // namespace nbla::kernels::NBLA_ISA
