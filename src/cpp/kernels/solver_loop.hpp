#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

// One parameter's arrays, all contiguous.
struct SolverArrays {
  static constexpr int max_states = 4;

  int64_t count;
  float* weights;
  const float* gradients;
  float* states[max_states];
};

struct SolverLoops {
  // Applies a rule to the elements from `begin` to `end`, in one pass over all the arrays.
  void (*update)(const void* rule, const SolverArrays& arrays, int64_t begin, int64_t end);
};

}  // namespace nbla::kernels
