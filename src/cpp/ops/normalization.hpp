#pragma once

#include "ops/base/value.hpp"

namespace nbla::ops {

// `shape` with size 1 along `axes`.
Shape with_unit_axes(Shape shape, const IntList& axes);

// Raises unless `parameter` is absent or has `shape`.
void check_parameter(const char* name, const Value& parameter, const Shape& shape, const Value& x);

// The mean and the variance of x over `axes`, and 1 / sqrt(variance + eps).
Values moments_of(const Value& x, const IntList& axes, double eps);

// A running average takes one step towards `sample`.
Value averaged(const Value& average, const Value& sample, double decay);

}  // namespace nbla::ops
