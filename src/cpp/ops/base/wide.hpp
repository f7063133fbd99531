// A dtype is wide if float32 cannot hold all its values. Functions compute in float32, but those that only
// move or compare elements take wide inputs as they are.
#pragma once

#include "ops/base/op.hpp"

namespace nbla::ops {

inline bool is_wide(DType dtype) { return size_of(dtype) >= 4 && dtype != DType::float32; }

// Whether the op's results are made of elements of that input, unchanged.
bool moves_input(const Op& op, int input);
// Whether a node reads that input as it is if it is wide, and else as float32.
bool converts_unless_wide(const Op& op, int input);
// The dtype in which a node reads an input for which it has no fixed one.
DType dtype_read(const Op& op, int input, DType held);

// As `emit_all`, for an op that a program called: wide inputs are moved or compared without rounding.
Values emit_function(const OpPtr& op, Values inputs);

}  // namespace nbla::ops
