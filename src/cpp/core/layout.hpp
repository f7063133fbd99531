#pragma once

#include <optional>

#include "core/shape.hpp"

namespace nbla::core {

// The layout tag of a dense array: its logical axes from the outermost in memory to the innermost.
// (0, 2, 3, 1) keeps an (N, C, H, W) image channels-last.
using AxisOrder = IntList;

// Logical order, but with `axis` innermost.
AxisOrder with_axis_last(int ndim, int axis);

// Where the elements of an array are: index i lies at offset + sum(i * strides), in elements.
struct Layout {
  Shape shape;
  IntList strides;
  int64_t offset = 0;

  static Layout dense(const Shape& shape);
  static Layout dense(const Shape& shape, const AxisOrder& order);

  // Axes of size 1 may have any stride.
  bool is_contiguous() const;  // dense in logical order
  bool is_dense_in(const AxisOrder& order) const;
  bool is_dense() const { return is_contiguous() || is_dense_in(order()); }
  bool is_broadcast() const;  // some element is seen more than once

  // The order that the strides come closest to. Axes that are broadcast or of size 1 stay where they are.
  AxisOrder order() const;

  // Views of the same elements.
  Layout transposed(const IntList& axes) const;
  Layout broadcast_to(const Shape& larger) const;
  Layout sliced(int axis, int64_t start, int64_t count, int64_t step = 1) const;
  std::optional<Layout> reshaped(const Shape& other) const;  // none if strides cannot express it

  bool operator==(const Layout&) const = default;
};

}  // namespace nbla::core
