// A depthwise convolution together with the convolution before it, the pointwise one after it, or both. They
// take turns row by row, so the images between them never leave the cache.
#pragma once

#include "kernels/convolution.hpp"

namespace nbla::kernels {

struct SeparableLayer {
  const Conv* conv = nullptr;     // null for a layer that is absent
  const float* packed = nullptr;  // by `conv_pack`, for the forward pass
  Epilogue epilogue = {};
};

struct Separable {
  SeparableLayer before, depthwise, after;
};

// Whether these layers can run together, and gain by it. Only their shapes matter.
NBLA_KERNEL(separable_pays, bool(const Separable& layers));
NBLA_KERNEL(separable_forward, void(const Separable& layers, const float* x, float* y));

}  // namespace nbla::kernels
