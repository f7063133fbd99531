// The pixels that a point between them reads.
#pragma once

#include "cuda/real.hpp"
#include "kernels/coordinates.hpp"

namespace nbla::cuda {

class Corners {
 public:
  // The coordinates of `position` are `points.axis_stride` apart.
  NBLA_DEVICE Corners(const kernels::Points& points, const float* position) : points_(points) {
    for (int a = 0; a < points.rank; ++a) {
      const auto c =
          kernels::in_pixels(points.axes[a], points.border, Real(position[a * points.axis_stride]));
      if (any(is_nan(c.value))) {
        axes_[a] = {0, c.value, c.value};  // it reads pixel 0 with a weight of NaN
      } else if (points.nearest) {
        axes_[a] = {kernels::nearest_pixel(c.value), 1, 0};
      } else {
        axes_[a] = kernels::neighbours(points.axes[a], c.value, c.slope);
      }
    }
  }

  // Calls visit(offset of the pixel, weight) for each corner that is within the image.
  template <class Visit>
  NBLA_DEVICE void for_each(const Visit& visit) const {
    for (int corner = 0; corner < (points_.nearest ? 1 : 1 << points_.rank); ++corner) {
      int64_t offset = 0, pitch = points_.channels;
      float weight = 1;
      bool is_inside = true;
      for (int a = 0; a < points_.rank; pitch *= points_.axes[a++].size) {
        const bool is_above = corner >> a & 1;
        const int64_t index = static_cast<int64_t>(axes_[a].below.raw) + is_above;
        is_inside &= index >= 0 && index < points_.axes[a].size;
        offset += index * pitch;
        weight *= (is_above ? axes_[a].weight_above : axes_[a].weight_below).raw;
      }
      if (is_inside) visit(offset, weight);
    }
  }

  // `image` points to one channel of the first pixel.
  NBLA_DEVICE float read(const float* image) const {
    float sum = 0;
    for_each([&](int64_t offset, float weight) { sum = ::fmaf(image[offset], weight, sum); });
    return sum;
  }

 private:
  const kernels::Points& points_;
  kernels::Neighbours<Real> axes_[3];
};

}  // namespace nbla::cuda
