// Reading and writing rows by number: what every gather and scatter comes down to.
#pragma once

#include "ops/base/op.hpp"

namespace nbla::ops {

// Here a row is what the first `axes` axes of an array select, and rows are numbered in logical order.
// A position of -1 stands for no row.

// The rows of x at `positions`, or zeros.
Value take_rows(const Value& x, int axes, const Value& positions);

// `base`, or zeros if that is null, with the rows of x at `positions`. Only with `add` may these repeat.
Value put_rows(const Value& x, const Value& positions, const Value& base, const Shape& shape, int axes,
               bool add);

// take_rows, for ops that are given their tensors. Both are contiguous.
Tensor take_rows(const Tensor& x, int axes, const Tensor& positions);

}  // namespace nbla::ops
