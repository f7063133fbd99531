#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

// One parameter's arrays, all contiguous. States that the rule does not use are null.
struct SolverArrays {
  static constexpr int max_states = 3;

  int64_t count;
  float* weights;
  const float* gradients;
  float* states[max_states];
};

struct SumsOfSquares {
  double weights = 0, direction = 0;
};

// Both take the elements from `begin` to `end`, in one pass over all the arrays.
struct SolverLoops {
  void (*update)(const void* rule, const SolverArrays& arrays, int64_t begin, int64_t end);
  // Null unless the rule needs norms.
  SumsOfSquares (*measure)(const void* rule, const SolverArrays& arrays, int64_t begin, int64_t end);
};

// y += factor x
NBLA_KERNEL(add_multiple, void(float* y, const float* x, float factor, int64_t count));
NBLA_KERNEL(scale_in_place, void(float* x, float factor, int64_t count));
// Finite wherever all the elements are.
NBLA_KERNEL(sum_of_squares, double(const float* x, int64_t count));
NBLA_KERNEL(has_non_finite, bool(const float* x, int64_t count, bool infinite, bool nan));

}  // namespace nbla::kernels
