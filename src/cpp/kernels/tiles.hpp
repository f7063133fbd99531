// Moving small dense tiles to and from strided arrays, and reducing them.
#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

enum class Reduction { none, sum, product, max, min };

NBLA_INLINE float identity_of(Reduction reduction) {
  if (reduction == Reduction::max) return -__builtin_inff();
  if (reduction == Reduction::min) return __builtin_inff();
  return reduction == Reduction::product ? 1 : 0;
}

struct Tile {
  int64_t rows, columns;
};
struct TileStrides {
  int64_t row, column;
};

// These are called once a tile, so they are looked up once a run.
struct TileKernels {
  void (*gather)(Tile size, const float* from, TileStrides strides, float* tile);
  void (*scatter)(Tile size, const float* tile, float* to, TileStrides strides);
  // total[i] = reduction(total[i], values[i])
  void (*accumulate)(Reduction reduction, const float* values, float* total, int64_t count);
  // Reduces over the rows or columns whose stride is zero. Columns that are kept are adjacent in `to`.
  void (*fold)(Reduction reduction, Tile size, const float* tile, float* to, TileStrides strides);
};
NBLA_KERNEL(tile_kernels, TileKernels());

// Reduces a (parts, count) array over its first axis. Sums are made in double.
NBLA_KERNEL(combine_partials,
            void(Reduction reduction, const float* partials, int64_t parts, int64_t count, float* out));

}  // namespace nbla::kernels
