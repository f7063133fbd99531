// From a point's position along one axis to the pixels that it reads. V is a value type, as in formulas/.
#pragma once

#include "kernels/sampling.hpp"

namespace nbla::kernels {

// A coordinate in pixels, after the border has had its way, and its derivative with respect to the position.
template <class V>
struct Coordinate {
  V value, slope;
};

template <class V>
NBLA_INLINE Coordinate<V> in_pixels(const Points::Axis& axis, Border border, V position) {
  Coordinate<V> c{fma(position, axis.scale, axis.shift), axis.scale};
  const float last = axis.size - 1;
  if (border == Border::zero) return {at_most(at_least(c.value, -2), last + 3), c.slope};
  const float margin = border == Border::mirror_at_edges ? 0.5f : 0, period = 2 * (last + 2 * margin);
  if (border != Border::repeat && period > 0) {
    const V from_mirror = c.value + margin - period * rint((c.value + margin) / period);
    c = {abs(from_mirror) - margin, select(from_mirror < 0, -c.slope, c.slope)};
  }
  return {at_most(at_least(c.value, 0), last), select(c.value < 0 || c.value >= last, 0, c.slope)};
}

// Halves round away from zero.
template <class V>
NBLA_INLINE V nearest_pixel(V coordinate) {
  const V whole = floor(abs(coordinate));
  return copysign(select(abs(coordinate) - whole < 0.5f, whole, whole + 1), coordinate);
}

// Two neighbouring pixels, and their weights or, if the axis asks for them, the derivatives of those.
template <class V>
struct Neighbours {
  V below, weight_below, weight_above;
};

template <class V>
NBLA_INLINE Neighbours<V> neighbours(const Points::Axis& axis, V coordinate, V slope) {
  const V below = floor(coordinate), fraction = coordinate - below;
  return {below, axis.slope ? -slope : 1 - fraction, axis.slope ? slope : fraction};
}

}  // namespace nbla::kernels
