// What the ops that work along one axis, or over several as if they were one, have in common.
#pragma once

#include "kernels/lines.hpp"
#include "ops/base/chain.hpp"
#include "ops/base/expressions.hpp"
#include "ops/reduction.hpp"

namespace nbla::ops {

// Lets a kernel work in whatever order its first input has in memory.
inline void follow_first_input(Arrangement& a) {
  const AxisOrder order = a.input(0).order();
  for (int i = 0; i < a.input_count(); ++i) a.require(i, order);
  a.produce(0, order);
}

// The lines along `axis` of an array that is dense and not empty.
inline kernels::Lines lines_along(const Layout& x, int64_t axis) {
  const int64_t length = x.shape.dim(axis);
  const int64_t inner = length == 1 ? x.shape.count() : x.strides[x.shape.axis(axis)];
  return {x.shape.count() / (length * inner), length, inner};
}

// Turns some axes of a shape into one, which comes after all the others, and back. `axes` must be sorted.
class Merger {
 public:
  Merger(const Shape& shape, const IntList& axes) : order_(other_axes(shape, axes)) {
    others_ = shape.permuted(order_);
    merged_ = shape.permuted(axes);
    order_.append(axes);
  }

  Value merge(const Value& x) const { return reshape(transpose(x, order_), with_last(merged_.count())); }
  Value unmerge(const Value& x) const {
    IntList inverse = order_;
    for (int axis = 0; axis < order_.size(); ++axis) inverse[order_[axis]] = axis;
    return transpose(reshape(x, others_ + merged_), inverse);
  }
  Shape with_last(int64_t size) const { return others_ + IntList{size}; }

 private:
  IntList order_;
  Shape others_, merged_;
};

// The axes of one sample of x: those from `base_axis` on.
inline IntList sample_axes(const Shape& x, int64_t base_axis) {
  return other_axes(x, iota(x.axis(base_axis, "base_axis")));
}

// What max, min and sort return. Users get positions as uint64.
template <class Args, class Compute, class Locate>
Values values_or_positions(const Args& args, const Compute& values, const Locate& positions) {
  Values results;
  if (!args.only_index) results.push_back(values());
  if (args.only_index || args.with_index) results.push_back(cast(positions(), DType::uint64));
  return results;
}

// Kernels count positions along a line in 32 bits.
inline void check_line_length(int64_t length) {
  NBLA_REQUIRE(length <= INT32_MAX, "at most {} elements can be ranked together, got {}", INT32_MAX, length);
}

}  // namespace nbla::ops
