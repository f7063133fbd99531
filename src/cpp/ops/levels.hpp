// The weights of models that are quantised already.
#pragma once

#include "ops/narrowing.hpp"

namespace nbla::ops {

inline bool is_byte(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }

// Such an array stays bytes in a model graph or a plan, and a step of its own converts it.
inline bool may_be_levels(const TensorType& array) {
  return is_byte(array.dtype) && array.shape.count() >= least_rounded_weights;
}

}  // namespace nbla::ops
