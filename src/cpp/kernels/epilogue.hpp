#pragma once

#include "kernels/formula_loop.hpp"

namespace nbla::kernels {

// What a matrix product or a convolution does to each result before it leaves the cache:
// out = activation(clamp(scale * result + bias + addend, low, high)). NaN passes the clamp.
struct Epilogue {
  float scale = 1;
  const float* bias = nullptr;    // one for each column or output channel
  const float* addend = nullptr;  // laid out like the output, and may be the output itself
  float low = -__builtin_inff();
  float high = __builtin_inff();
  FormulaLoop activation = nullptr;  // takes one input
  const void* activation_formula = nullptr;
};

}  // namespace nbla::kernels
