// One step of each recurrent cell, for SIMD vectors and graph values alike.
#pragma once

#include "formulas/building_blocks.hpp"

namespace nbla::formulas {

template <class V> NBLA_INLINE V elman_step(V sum, bool relu) {
  return relu ? select(sum <= 0, 0, sum) : tanh(sum);
}

// The gates after their activations, and the new cell and state.
template <class V> struct LstmStep {
  V input, forget, candidate, output, c, h;
};

template <class V> NBLA_INLINE LstmStep<V> lstm_step(V input, V forget, V candidate, V output, V c) {
  const V i = logistic(input).value, f = logistic(forget).value, o = logistic(output).value;
  const V g = tanh(candidate), next = fma(f, c, i * g);
  return {i, f, g, o, next, o * tanh(next)};
}

template <class V> struct GruStep {
  V reset, update, candidate, h;
};

// The candidate has a share from the input and one from the state.
template <class V> NBLA_INLINE GruStep<V> gru_step(V reset, V update, V of_input, V of_state, V h) {
  const V r = logistic(reset).value, z = logistic(update).value, n = tanh(fma(r, of_state, of_input));
  return {r, z, n, fma(z, h - n, n)};
}

}  // namespace nbla::formulas
