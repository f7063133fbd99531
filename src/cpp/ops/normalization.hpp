#pragma once

#include "ops/base/value.hpp"

namespace nbla::ops {

// `shape` with size 1 along `axes`.
Shape with_unit_axes(Shape shape, const IntList& axes);

// Raises unless `parameter` is absent or has `shape`.
void check_parameter(const char* name, const Value& parameter, const Shape& shape, const Value& x);

}  // namespace nbla::ops
