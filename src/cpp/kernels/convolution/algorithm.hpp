// The ways to compute a convolution.
#pragma once

#include "kernels/convolution/geometry.hpp"

namespace nbla::kernels::NBLA_ISA {

// An estimate of cycles on one core that does two vector multiply-adds in each. A multiply-add thus
// costs 0.5 at best, and a factor from 0.53 to 0.7 allows for the loads in that kernel's loop. These and the
// terms for copies and transforms were set by hand. `make bench BENCH_ARGS=sweep` shows what a change does.
using Cost = double;
constexpr Cost unsuitable = __builtin_inf();

// For the forward pass and the data gradient.
struct ConvAlgorithm {
  const char* name;
  Cost (*cost)(const Mapping& mapping);
  int64_t (*workspace_floats)(const Mapping& mapping);
  int64_t (*packed_floats)(const Mapping& mapping);
  // A positive number, if other algorithms may pack in the same way.
  int64_t (*packed_format)(const Mapping& mapping) = nullptr;
  void (*pack)(const Mapping& mapping, const float* weights, float* packed);
  void (*run)(const Mapping& mapping, const float* source, ConvWeights weights, float* target,
              const Epilogue& epilogue, float* workspace);
};

struct WeightGradientAlgorithm {
  const char* name;
  Cost (*cost)(const Mapping& mapping);
  int64_t (*parts)(const Mapping& mapping);  // partial sums; more than one need the workspace
  void (*run)(const Mapping& mapping, const float* x, const float* dy, float* dw, float* workspace);
};

extern const ConvAlgorithm pointwise, direct, few_inputs, depthwise, winograd_4x4, winograd_2x2, winograd_1x4,
    winograd_4x4_by_2, winograd_1x4_by_2, winograd_1x4_by_4, winograd_1x4_by_5;
extern const WeightGradientAlgorithm pointwise_gradient, direct_gradient, depthwise_gradient,
    winograd_4x4_gradient, winograd_2x2_gradient, winograd_1x4_gradient, winograd_4x4_by_2_gradient,
    winograd_1x4_by_2_gradient;

// `direct_gradient`, in as many parts as another algorithm has workspace for.
void sum_weight_gradient_directly(const Mapping& mapping, int64_t parts, const float* x, const float* dy,
                                  float* dw, float* workspace);

// The one that runs, and whose format packed weights have.
const ConvAlgorithm& algorithm_for(const Mapping& mapping);

}  // namespace nbla::kernels::NBLA_ISA
