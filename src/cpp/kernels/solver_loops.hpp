// Makes a SIMD loop of an update rule. The generator instantiates this for each one in the schema.
#pragma once

#include "kernels/solver_loop.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {

template <class Rule, int... k>
void update_loop(const void* arguments, const SolverArrays& shared, int64_t begin, int64_t end) {
  // Local copies, which the stores cannot alias.
  const Rule rule = *static_cast<const Rule*>(arguments);
  const SolverArrays arrays = shared;
  for_each_vector(end - begin, [&](int64_t offset, int64_t used) __attribute__((always_inline)) {
    const int64_t i = begin + offset;
    Vec w = Vec::load(arrays.weights + i, used);
    [[maybe_unused]] Vec states[SolverArrays::max_states] = {Vec::load(arrays.states[k] + i, used)...};
    rule.update(w, Vec::load(arrays.gradients + i, used), states[k]...);
    w.store(arrays.weights + i, used);
    (states[k].store(arrays.states[k] + i, used), ...);
  });
}

template <class Rule>
SolverLoops solver_loops() {
  return []<int... k>(std::integer_sequence<int, k...>) {
    return SolverLoops{update_loop<Rule, k...>};
  }(std::make_integer_sequence<int, Rule::state_count>());
}

}  // namespace nbla::kernels::NBLA_ISA
