// Weighted sums of pixels, and their transposes. A pixel is `width` floats in a row: its channels, as a rule.
#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

struct Tap {
  int64_t offset;  // of the pixel, in floats
  float weight;
};

// A sparse matrix: row r has taps[starts[r]] up to, but not including, taps[starts[r + 1]].
struct SparseRows {
  const Tap* taps;
  const int64_t* starts;
  int64_t count;
};

// These three run on the calling thread. Row r of `values` is at r * stride.
// values = matrix image
NBLA_KERNEL(gather_rows,
            void(const SparseRows& matrix, const float* image, float* values, int64_t stride, int64_t width));
// image += transpose(matrix) values
NBLA_KERNEL(scatter_rows,
            void(const SparseRows& matrix, float* image, const float* values, int64_t stride, int64_t width));
// `gather_rows` with a width of 1 on each of `count` dense lines of `length` floats, with vectors across
// lines.
NBLA_KERNEL(gather_in_lines,
            void(const SparseRows& matrix, const float* lines, int64_t length, int64_t count, float* values));

// What lies outside an image. A mirror stands on the centres of the outermost pixels, or on their edges.
enum class Border { zero, repeat, mirror_at_centres, mirror_at_edges };

// Points in a batch of channels-last images. Axes are listed from the innermost on: x, y, z.
struct Points {
  struct Axis {
    int64_t size;
    float scale, shift;  // position * scale + shift is in pixels, whose centres are the whole numbers
    bool slope;          // take the derivative with respect to this coordinate
  };

  int64_t batch, channels, count;
  int rank;
  Axis axes[3];
  Border border;
  bool nearest;  // or else multilinear, which needs rank 2 or 3
  const float* positions;
  int64_t batch_stride, axis_stride, point_stride;  // of the positions
};

// `values` is (batch, count, channels).
NBLA_KERNEL(gather_points, void(const Points& points, const float* image, float* values));
NBLA_KERNEL(scatter_points, void(const Points& points, float* image, const float* values));
// For each point, the inner product of its values with what `gather_points` would give.
NBLA_KERNEL(dot_points, void(const Points& points, const float* image, const float* values, float* products));

}  // namespace nbla::kernels
