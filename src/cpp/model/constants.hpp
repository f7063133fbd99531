// Constants in forms that are small.
#pragma once

#include "model/graph.hpp"

namespace nbla::model {

// Cuts to size 1 each axis along which the values merely repeat, as the first of zeros((batch_size, 8)).
Tensor without_repeats(Tensor array);

// A contiguous array in fewer bytes, if that loses no bit: weights that came as float16 stay that small.
Tensor in_narrowest_dtype(const Tensor& array);

// The dtype that an argument names by its number.
DType dtype_numbered(const Argument& number);

// Whole numbers that rise evenly along each axis, as in arange(batch_size)[:, None] * 16 + arange(16).
struct Ramp {
  // None if the contiguous array is no ramp.
  static std::optional<Ramp> of(const Tensor& array);
  // From the arguments of `ramp_op`, which are checked.
  static Ramp from(const Arguments& arguments);

  Arguments arguments() const;
  Tensor values() const;

  TensorType type;
  int64_t start;
  IntList steps;  // for each axis
};

}  // namespace nbla::model
