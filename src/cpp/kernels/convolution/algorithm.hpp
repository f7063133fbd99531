// The ways to compute a convolution.
#pragma once

#include "kernels/convolution/geometry.hpp"

namespace nbla::kernels::NBLA_ISA {

// An estimate of cycles on one core that does two vector multiply-adds in each.
using Cost = double;
constexpr Cost unsuitable = __builtin_inf();

// For the forward pass and the data gradient.
struct ConvAlgorithm {
  const char* name;
  Cost (*cost)(const Mapping& mapping);
  int64_t (*workspace_floats)(const Mapping& mapping);
  int64_t (*packed_floats)(const Mapping& mapping);
  void (*pack)(const Mapping& mapping, const float* weights, float* packed);
  void (*run)(const Mapping& mapping, const float* source, ConvWeights weights, float* target,
              const Epilogue& epilogue, float* workspace);
};

struct WeightGradientAlgorithm {
  const char* name;
  Cost (*cost)(const Mapping& mapping);
  int64_t (*workspace_floats)(const Mapping& mapping);
  void (*run)(const Mapping& mapping, const float* x, const float* dy, float* dw, float* workspace);
};

extern const ConvAlgorithm pointwise, direct;
extern const WeightGradientAlgorithm pointwise_gradient, direct_gradient;

}  // namespace nbla::kernels::NBLA_ISA
