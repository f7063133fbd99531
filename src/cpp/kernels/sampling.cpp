#include "kernels/sampling.hpp"

#include "core/thread_pool.hpp"
#include "kernels/coordinates.hpp"
#include "kernels/transpose.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// In the three sums below, taps(visit) calls visit(offset, weight) for each tap of one row.

template <class Taps>
NBLA_INLINE Vec sum_of_taps(const Taps& taps, const float* image, int64_t used) {
  Vec sum = 0;
  taps([&](int64_t offset, float weight)
           NBLA_INLINE_LAMBDA { sum = fma(Vec::load(image + offset, used), weight, sum); });
  return sum;
}

template <class Taps>
NBLA_INLINE void gather_taps(const Taps& taps, const float* image, float* values, int64_t width) {
  for_each_vector(width, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
    sum_of_taps(taps, image + i, used).store(values + i, used);
  });
}

template <class Taps>
NBLA_INLINE float dot(const Taps& taps, const float* image, const float* values, int64_t width) {
  Vec sum = 0;
  for_each_vector(width, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
    sum = fma(sum_of_taps(taps, image + i, used), Vec::load(values + i, used), sum);
  });
  return sum_of_lanes(sum);
}

template <class Taps>
NBLA_INLINE void scatter_taps(const Taps& taps, float* image, const float* values, int64_t width) {
  // A load stalls behind a partial store that it overlaps, so narrow pixels go float by float.
  if (width <= 4) {
    for (int64_t i = 0; i < width; ++i) {
      const float value = values[i];
      taps([&](int64_t offset, float weight) NBLA_INLINE_LAMBDA { image[offset + i] += weight * value; });
    }
    return;
  }
  for_each_vector(width, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
    const Vec value = Vec::load(values + i, used);
    taps([&](int64_t offset, float weight) NBLA_INLINE_LAMBDA {
      fma(value, weight, Vec::load(image + offset + i, used)).store(image + offset + i, used);
    });
  });
}

NBLA_INLINE auto taps_of_row(const SparseRows& matrix, int64_t row) {
  const Tap *const begin = matrix.taps + matrix.starts[row], *const end =
                                                                 matrix.taps + matrix.starts[row + 1];
  return [=](const auto& visit) NBLA_INLINE_LAMBDA {
    for (const Tap* tap = begin; tap != end; ++tap) visit(tap->offset, tap->weight);
  };
}

// The taps of a vector of points: one for each corner of the cell that a point lies in.
struct Corners {
  Ints pixels[8];  // negative where there is nothing to read
  Floats weights[8];
};

NBLA_INLINE Vec load_strided(const float* from, int64_t stride, int64_t used) {
  if (stride == 1) return Vec::load(from, used);
  if (stride == 2 && used == lanes) {
    const Ints evens = 2 * lane_numbers();
    return select(first_lanes(lanes / 2), permute(Vec::load(from), evens),
                  permute(Vec::load(from + lanes - 1), evens + 1));
  }
  float gathered[lanes] = {};
  for (int lane = 0; lane < used; ++lane) gathered[lane] = from[lane * stride];
  return Vec::load(gathered);
}

void find_corners(const Points& points, const float* positions, int64_t used, Corners& corners) {
  corners.pixels[0] = Ints{};
  corners.weights[0] = Vec(1).raw;
  int count = 1;
  int32_t pitch = 1;
  for (int a = 0; a < points.rank; pitch *= points.axes[a++].size) {
    const Points::Axis& axis = points.axes[a];
    const Vec position = load_strided(positions + a * points.axis_stride, points.point_stride, used);
    const Coordinate<Vec> c = in_pixels(axis, points.border, position);
    // A NaN reads pixel 0 with a weight of NaN.
    const Mask lost = is_nan(c.value);
    const Vec value = select(lost, 0, c.value);
    const auto extend = [&](int to, Vec index, Vec weight) NBLA_INLINE_LAMBDA {
      const Ints step = truncate_to_ints(index), outside = (step < 0) | (step >= int32_t(axis.size));
      for (int i = 0; i < count; ++i) {
        corners.pixels[to + i] =
            (corners.pixels[i] + (step & ~outside) * pitch) | outside | (corners.pixels[i] < 0);
        corners.weights[to + i] = corners.weights[i] * select(lost, c.value, weight).raw;
      }
    };
    if (points.nearest) {
      extend(0, nearest_pixel(value), 1);
    } else {
      const Neighbours<Vec> pair = neighbours(axis, value, c.slope);
      extend(count, pair.below + 1, pair.weight_above);
      extend(0, pair.below, pair.weight_below);
      count *= 2;
    }
  }
}

// Calls body(point, taps) for some points of one image, where `point` counts through the whole batch.
template <int corner_count, class Body>
void for_each_point(const Points& points, int64_t image, Range range, Body body) {
  const int64_t channels = points.channels, first_point = image * points.count;
  Corners corners;
  for (int64_t first = range.begin; first < range.end; first += lanes) {
    const int64_t used = lesser(lanes, range.end - first);
    find_corners(points, points.positions + image * points.batch_stride + first * points.point_stride, used,
                 corners);
    for (int lane = 0; lane < used; ++lane) {
      body(first_point + first + lane, [&](const auto& visit) NBLA_INLINE_LAMBDA {
        for (int corner = 0; corner < corner_count; ++corner) {
          const int32_t pixel = corners.pixels[corner][lane];
          if (pixel >= 0) visit(pixel * channels, corners.weights[corner][lane]);
        }
      });
    }
  }
}

template <class Body>
NBLA_INLINE void for_each_point(const Points& points, int64_t image, Range range, Body body) {
  if (points.nearest) return for_each_point<1>(points, image, range, body);
  if (points.rank == 2) return for_each_point<4>(points, image, range, body);
  for_each_point<8>(points, image, range, body);
}

int64_t pixel_count(const Points& points) {
  int64_t count = 1;
  for (int a = 0; a < points.rank; ++a) count *= points.axes[a].size;
  return count;
}

// Calls body(image, point, taps) for every point, on all threads.
template <class Body>
void read_all_points(const Points& points, const float* images, Body body) {
  const int64_t image_floats = pixel_count(points) * points.channels;
  parallel_for(points.batch * points.count, 5 * (points.channels + 8), [&](int64_t begin, int64_t end) {
    for (int64_t image = begin / points.count; image * points.count < end; ++image) {
      const Range range{greater(begin - image * points.count, 0),
                        lesser(end - image * points.count, points.count)};
      const float* const pixels = images + image * image_floats;
      for_each_point(points, image, range,
                     [=](int64_t point, const auto& taps) NBLA_INLINE_LAMBDA { body(pixels, point, taps); });
    }
  });
}

}  // namespace

void gather_rows(const SparseRows& matrix, const float* image, float* values, int64_t stride, int64_t width) {
  const SparseRows rows = matrix;
  for (int64_t r = 0; r < rows.count; ++r)
    gather_taps(taps_of_row(rows, r), image, values + r * stride, width);
}

void gather_in_lines(const SparseRows& matrix, const float* lines, int64_t length, int64_t count,
                     float* values) {
  const SparseRows rows = matrix;
  const Scratch scratch(length * sizeof(Vec));
  Vec* const columns = scratch.as<Vec>();
  for (int64_t line = 0; line < count; line += lanes) {
    const int64_t used_lines = lesser(lanes, count - line);
    for_each_column(lines + line * length, length, used_lines, length,
                    [&](int64_t j, Vec column) NBLA_INLINE_LAMBDA { columns[j] = column; });
    for (int64_t first = 0; first < rows.count; first += lanes) {
      const int64_t used = lesser(lanes, rows.count - first);
      Vec square[lanes] = {};
      for (int r = 0; r < used; ++r) {
        Vec sum = 0;
        taps_of_row(rows, first + r)([&](int64_t j, float weight)
                                         NBLA_INLINE_LAMBDA { sum = fma(columns[j], weight, sum); });
        square[r] = sum;
      }
      transpose_square(square);
      for (int i = 0; i < used_lines; ++i) square[i].store(values + (line + i) * rows.count + first, used);
    }
  }
}

void scatter_rows(const SparseRows& matrix, float* image, const float* values, int64_t stride,
                  int64_t width) {
  for (int64_t r = 0; r < matrix.count; ++r)
    scatter_taps(taps_of_row(matrix, r), image, values + r * stride, width);
}

void gather_points(const Points& points, const float* image, float* values) {
  const int64_t channels = points.channels;
  read_all_points(points, image,
                  [=](const float* pixels, int64_t point, const auto& taps)
                      NBLA_INLINE_LAMBDA { gather_taps(taps, pixels, values + point * channels, channels); });
}

void dot_points(const Points& points, const float* image, const float* values, float* products) {
  const int64_t channels = points.channels;
  read_all_points(points, image,
                  [=](const float* pixels, int64_t point, const auto& taps) NBLA_INLINE_LAMBDA {
                    products[point] = dot(taps, pixels, values + point * channels, channels);
                  });
}

// Each task owns some channels of one image, so every sum keeps the order of the points.
void scatter_points(const Points& points, float* image, const float* values) {
  constexpr int64_t block = 64;
  const int64_t channels = points.channels, blocks = ceil_div(channels, block), pixels = pixel_count(points);
  parallel_for(points.batch * blocks, (pixels + 8 * points.count) * lesser(block, channels + 8),
               [&](int64_t begin, int64_t end) {
                 for (int64_t index = begin / blocks; index * blocks < end; ++index) {
                   const int64_t first = greater(begin - index * blocks, 0) * block;
                   const int64_t width = lesser((end - index * blocks) * block, channels) - first;
                   float* const own = image + index * pixels * channels + first;
                   if (width == channels) {
                     __builtin_memset(own, 0, pixels * channels * sizeof(float));
                   } else {
                     for (int64_t p = 0; p < pixels; ++p)
                       __builtin_memset(own + p * channels, 0, width * sizeof(float));
                   }
                   for_each_point(points, index, {0, points.count},
                                  [=](int64_t point, const auto& taps) NBLA_INLINE_LAMBDA {
                                    scatter_taps(taps, own, values + point * channels + first, width);
                                  });
                 }
               });
}

}  // namespace nbla::kernels::NBLA_ISA
