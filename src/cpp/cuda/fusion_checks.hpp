// The self-check of fused calls. cuDNN compiles their kernels, which takes a second or so for each, so a kind
// of call is checked when a plan first wants it. The GPU does without one that fails.
#pragma once

#include "cuda/kernel.hpp"

namespace nbla::cuda {

struct AttentionKind {
  bool is_gradient, is_causal, has_mask;
  Precision precision;
};

struct EpilogueKind {
  bool convolves, has_bias, has_addend;
  ProductActivation activation;
  Precision precision;

  // The libraries' GELU may take tanh from an instruction that has 11 good bits.
  bool is_offered() const {
    if (activation == ProductActivation::none) return has_bias || has_addend;
    return activation == ProductActivation::relu || precision != Precision::float32;
  }
};

bool is_trusted(Gpu& gpu, const AttentionKind& kind);
bool is_trusted(Gpu& gpu, const EpilogueKind& kind);
void check_every_fusion(Gpu& gpu);

// Neither library promises that the ReLU of each algorithm keeps a NaN, so a finished product is tried at its
// own sizes.
bool keeps_nan(const Request& request);

// Whether this thread is within one of these checks.
bool is_checking_fusion();

}  // namespace nbla::cuda
