#include "core/layout.hpp"

#include <cstdlib>

namespace nbla::core {

AxisOrder with_axis_last(int ndim, int axis) {
  AxisOrder order = iota(ndim);
  order.erase(axis);
  order.push_back(axis);
  return order;
}

Layout Layout::dense(const Shape& shape) {
  Layout layout{shape, shape};
  int64_t stride = 1;
  for (int axis = shape.ndim() - 1; axis >= 0; --axis) {
    layout.strides[axis] = stride;
    stride *= shape[axis];
  }
  return layout;
}

Layout Layout::dense(const Shape& shape, const AxisOrder& order) {
  Layout layout{shape, shape};
  int64_t stride = 1;
  for (int i = shape.ndim() - 1; i >= 0; --i) {
    layout.strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return layout;
}

bool Layout::is_contiguous() const {
  int64_t stride = 1;
  for (int axis = shape.ndim() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != stride) return shape.count() == 0;
    stride *= shape[axis];
  }
  return true;
}

bool Layout::is_dense_in(const AxisOrder& order) const { return transposed(order).is_contiguous(); }

bool Layout::is_broadcast() const {
  for (int axis = 0; axis < shape.ndim(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return true;
  }
  return false;
}

AxisOrder Layout::order() const {
  AxisOrder order = iota(shape.ndim());
  const auto has_place = [&](int i) { return shape[i] > 1 && strides[i] != 0; };
  for (int i = 0; i < shape.ndim(); ++i) {
    if (!has_place(i)) continue;
    for (int j = i + 1; j < shape.ndim(); ++j) {
      if (has_place(j) && std::abs(strides[order[j]]) > std::abs(strides[order[i]]))
        std::swap(order[i], order[j]);
    }
  }
  return order;
}

Layout Layout::transposed(const IntList& axes) const {
  Layout result{{}, {}, offset};
  for (const int64_t axis : axes) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Layout Layout::broadcast_to(const Shape& larger) const {
  Layout result{larger, IntList(larger.ndim(), 0), offset};
  const int added = larger.ndim() - shape.ndim();
  for (int axis = 0; axis < shape.ndim(); ++axis) {
    if (shape[axis] != 1) result.strides[added + axis] = strides[axis];
  }
  return result;
}

Layout Layout::sliced(int axis, int64_t start, int64_t count, int64_t step) const {
  Layout result = *this;
  result.shape[axis] = count;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  return result;
}

std::optional<Layout> Layout::reshaped(const Shape& other) const {
  Layout result = dense(other);
  result.offset = offset;
  if (is_contiguous()) return result;
  // From the inside out, merge old axes into runs of even stride, and cut the new axes from those.
  int old_axis = shape.ndim();
  int64_t run_length = 1, run_stride = 1;
  for (int axis = other.ndim() - 1; axis >= 0; --axis) {
    while (run_length % other[axis] != 0) {
      --old_axis;
      if (shape[old_axis] == 1) continue;
      if (run_length == 1) run_stride = strides[old_axis];
      if (strides[old_axis] != run_stride * run_length) return std::nullopt;
      run_length *= shape[old_axis];
    }
    result.strides[axis] = run_stride;
    run_stride *= other[axis];
    run_length /= other[axis];
  }
  return result;
}

}  // namespace nbla::core
