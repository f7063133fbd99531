// Finding the products that can run on a quantised model's own levels, with the steps that they take over.
#pragma once

#include "exec/plan/passes/level_patterns.hpp"
#include "exec/plan/passes/level_products.hpp"

namespace nbla::exec::plan {

struct LevelMatch {
  int channel_axis(const Shape& shape) const { return convolution ? 1 : shape.ndim() - 1; }

  const Step *product, *last;
  int data, bias;  // `data` comes before any padding that the convolution has taken over
  QuantizedActivations x;
  QuantizedWeights weights;
  LevelSource source;
  std::optional<kernels::Conv> convolution;
  // These are in use if the result is rounded.
  kernels::LevelResults results = {};
  int addend = none;
  std::optional<QuantizedActivations> addend_levels = {};
  kernels::Epilogue clamp = {};
};

// By their last step, whose place they take.
std::unordered_map<const Step*, LevelMatch> match_level_products(const Program& program, const Uses& uses);

// Whether it is a reshape that leaves the last axis as it is.
bool keeps_rows(const Program& program, const Step& step);

}  // namespace nbla::exec::plan
