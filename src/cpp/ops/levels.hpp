// The weights of models that are quantised already.
#pragma once

#include "ops/narrowing.hpp"

namespace nbla::ops {

inline bool is_byte(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }

// A convolution's weights work on many pixels, so few of them are worth it too.
constexpr int64_t least_level_filters = 64;

// Such an array stays bytes in a model graph or a plan, and a step of its own converts it.
inline bool may_be_levels(const TensorType& array) {
  const int64_t least = array.shape.ndim() >= 3 ? least_level_filters : least_rounded_weights;
  return is_byte(array.dtype) && array.shape.count() >= least;
}

}  // namespace nbla::ops
