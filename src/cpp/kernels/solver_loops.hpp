// Makes SIMD loops of an update rule. The generator instantiates this for each one in the schema.
#pragma once

#include "kernels/solver_loop.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {

template <class Rule>
NBLA_INLINE bool has_state(const SolverArrays& arrays, int k) {
  return !requires { &Rule::used_states; } || arrays.states[k];
}

template <class Rule, int... k>
void update_loop(const void* arguments, const SolverArrays& shared, int64_t begin, int64_t end) {
  // Local copies, which the stores cannot alias.
  const Rule rule = *static_cast<const Rule*>(arguments);
  const SolverArrays arrays = shared;
  for_each_vector(end - begin, [&](int64_t offset, int64_t used) __attribute__((always_inline)) {
    const int64_t i = begin + offset;
    Vec w = Vec::load(arrays.weights + i, used);
    [[maybe_unused]] Vec states[SolverArrays::max_states] = {
        has_state<Rule>(arrays, k) ? Vec::load(arrays.states[k] + i, used) : 0 ...};
    rule.update(w, Vec::load(arrays.gradients + i, used), states[k]...);
    w.store(arrays.weights + i, used);
    ((has_state<Rule>(arrays, k) ? states[k].store(arrays.states[k] + i, used) : void()), ...);
  });
}

template <class Rule, int... k>
SumsOfSquares measure_loop(const void* arguments, const SolverArrays& arrays, int64_t begin, int64_t end) {
  const Rule& rule = *static_cast<const Rule*>(arguments);
  Vec of_weights = 0, of_direction = 0;
  for_each_vector(end - begin, [&](int64_t offset, int64_t used) __attribute__((always_inline)) {
    const int64_t i = begin + offset;
    const Vec w = Vec::load(arrays.weights + i, used);
    Vec states[] = {Vec::load(arrays.states[k] + i, used)...};
    const Vec all_lanes = rule.direction(w, Vec::load(arrays.gradients + i, used), states[k]...);
    const Vec direction = select(first_lanes(used), all_lanes, 0);
    of_weights = fma(w, w, of_weights);
    of_direction = fma(direction, direction, of_direction);
  });
  return {sum_of_lanes(of_weights), sum_of_lanes(of_direction)};
}

template <class Rule>
SolverLoops solver_loops() {
  return []<int... k>(std::integer_sequence<int, k...>) {
    SolverLoops loops{update_loop<Rule, k...>, nullptr};
    if constexpr (requires { &Rule::take_norms; }) loops.measure = measure_loop<Rule, k...>;
    return loops;
  }(std::make_integer_sequence<int, Rule::state_count>());
}

}  // namespace nbla::kernels::NBLA_ISA
