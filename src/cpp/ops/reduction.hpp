#pragma once

#include "ops/base/value.hpp"

namespace nbla::ops {

// Drops the reduced axes of y, which have size 1, unless they are to be kept. `axes` must be sorted.
Value without_axes(const Value& y, const IntList& axes, bool keep_dims);

// The axes of `shape` that are not among `axes`.
IntList other_axes(const Shape& shape, const IntList& axes);

}  // namespace nbla::ops
