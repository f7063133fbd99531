// What the planner and model graphs need to know of weights in fewer bits.
#pragma once

#include "core/precision.hpp"
#include "kernels/int8.hpp"
#include "ops/base/value.hpp"

namespace nbla::ops {

// A dense array as (outer, depth, inner), with groups along the depth. Its scales are (outer, groups, inner).
struct GroupedShape {
  GroupedShape(const core::Shape& shape, int axis)
      : outer(shape.count(0, axis)),
        depth(shape[axis]),
        inner(shape.count(axis + 1, shape.ndim())),
        groups(core::ceil_div(depth, kernels::group_size)) {}

  int64_t scale_of(int64_t element) const {
    const int64_t line = element / inner;
    return (line / depth * groups + line % depth / kernels::group_size) * inner + element % inner;
  }

  int64_t outer, depth, inner, groups;
};

// Fewer weights than these are left in float32, since they take neither time nor memory.
constexpr int64_t least_rounded_weights = 1024;

// The levels and scales of int8, with groups along `axis`, or the bits of bfloat16. And the way back.
Values narrowed(const Value& weights, Precision precision, int axis);
Value widened(const Values& parts, int axis, bool allows_spans);

// Whether a convolution of one group runs a large window, such as 7x7, over a colour image.
// Its taps are too short to be rounded apart, but its whole patches pay. Other inputs are not joined under
// one scale, since their channels may be in different units.
inline bool rounds_patches(const Shape& filters, int channel_axis) {
  constexpr int64_t colours = 3, least_patch = 96;
  return filters.ndim() == 4 && filters[channel_axis] == colours && filters.count(1, 4) >= least_patch;
}

}  // namespace nbla::ops
