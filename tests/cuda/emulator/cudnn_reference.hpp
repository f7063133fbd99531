// The arithmetic of a convolution and its gradients.
#pragma once

#include "cudnn_descriptors.hpp"
#include "products.hpp"

namespace nbla::emulator {

enum class Pass { forward, backward_data, backward_filter };

// Copies of the descriptors, which the caller may change or destroy as soon as a call returns.
struct Convolution {
  cudnnTensorStruct x;
  cudnnFilterStruct w;
  cudnnConvolutionStruct conv;
  cudnnTensorStruct y;

  bool is_consistent() const;
};

// The pass writes one of the three arrays, and reads the others.
struct Arrays {
  Elements x, w, y;
};

struct Arithmetic {
  float alpha, beta;
  Rounding rounding;
  int64_t first_pixel;  // sums start here and wrap around, which changes their last bits
};

// y[n, k, o] = sum of w[k, c, t] x[n, group of k * C / groups + c, o * stride - pad + t * dilation]. With
// CUDNN_CONVOLUTION the filter is reversed.
void convolve(Pass pass, const Convolution& problem, const Arrays& arrays, const Arithmetic& arithmetic);

}  // namespace nbla::emulator
