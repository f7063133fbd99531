// What each step of a recurrent layer does besides its matrix product, for the CPU and the GPU alike.
//
// A step is called with some hidden units of one sample. In arrays whose rows are `count` vectors of hidden
// values, `units.load(rows, count, which)` reads theirs from one vector, and `units.store(rows, values...)`
// writes a value to each.
#pragma once

#include "formulas/cells.hpp"
#include "kernels/cell_loop.hpp"
#include "kernels/gemm.hpp"

namespace nbla::kernels {

// The product of each step: the state times the transposed weight, or backward the gates' gradient times the
// weight.
NBLA_INLINE Gemm step_product(const CellLoop& layer, bool backward) {
  const int64_t hidden = layer.hidden, width = gate_count(layer.cell) * hidden;
  const int64_t row = layer.weight_row, column = layer.weight_column;
  return backward ? Gemm{layer.batch, hidden, width, {width, 1}, {row, column}, hidden}
                  : Gemm{layer.batch, width, hidden, {hidden, 1}, {column, row}, width};
}

// Finds the arrays of step number `count`, in the order in which the forward pass takes them.
struct CellStep {
  const CellLoop& layer;
  int64_t count;

  template <class T>
  NBLA_INLINE T* of(T* sequence, int vectors) const {
    return sequence +
           (layer.reverse ? layer.steps - 1 - count : count) * layer.batch * vectors * layer.hidden;
  }
  NBLA_INLINE const float* previous_h(const float* y) const {
    return count ? CellStep{layer, count - 1}.of(y, 1) : layer.first_h;
  }
};

// The cell that a step of an LSTM starts from: the last vector in each of these rows.
struct PreviousCell {
  NBLA_INLINE PreviousCell(CellStep step, const float* saved)
      : vectors(step.count ? saved_count(step.layer.cell) : 1),
        rows(step.count ? CellStep{step.layer, step.count - 1}.of(saved, vectors) : step.layer.first_c) {}

  template <class Units>
  NBLA_INLINE auto load(Units units) const {
    return units.load(rows, vectors, vectors - 1);
  }

  int vectors;
  const float* rows;
};

struct ForwardCellStep {
  // `state_share` is the previous state times the transposed weight.
  NBLA_INLINE ForwardCellStep(CellStep step, const CellLoopForward& arrays, const float* state_share)
      : cell(step.layer.cell),
        gates(step.of(arrays.gates, gate_count(cell))),
        share(state_share),
        state_bias(arrays.state_bias),
        h(step.previous_h(arrays.y)),
        c(step, arrays.saved),
        y(step.of(arrays.y, 1)),
        saved(step.of(arrays.saved, saved_count(cell))) {}

  template <class Units>
  NBLA_INLINE auto sum(Units u, int count, int gate) const {
    return u.load(gates, count, gate) + u.load(share, count, gate);
  }

  template <class Units>
  NBLA_INLINE void operator()(Units u) const {
    if (cell == Cell::lstm) {
      const auto next =
          formulas::lstm_step(sum(u, 4, 0), sum(u, 4, 1), sum(u, 4, 2), sum(u, 4, 3), c.load(u));
      u.store(saved, next.input, next.forget, next.candidate, next.output, next.c);
      u.store(y, next.h);
    } else if (cell == Cell::gru) {
      auto of_state = u.load(share, 3, 2);
      if (state_bias) of_state = of_state + u.load(state_bias, 0);  // one row for all samples
      const auto next =
          formulas::gru_step(sum(u, 3, 0), sum(u, 3, 1), u.load(gates, 3, 2), of_state, u.load(h));
      u.store(saved, next.reset, next.update, next.candidate, of_state);
      u.store(y, next.h);
    } else {
      u.store(y, formulas::elman_step(sum(u, 1, 0), cell == Cell::relu));
    }
  }

  Cell cell;
  const float *gates, *share, *state_bias, *h;
  PreviousCell c;
  float *y, *saved;
};

// All of a step's gradient but what reaches the previous state through the weight.
struct BackwardCellStep {
  NBLA_INLINE BackwardCellStep(CellStep step, const CellLoopBackward& arrays)
      : cell(step.layer.cell),
        dy(step.of(arrays.dy, 1)),
        y(step.of(arrays.y, 1)),
        saved(step.of(arrays.saved, saved_count(cell))),
        h(step.previous_h(arrays.y)),
        c(step, arrays.saved),
        d_gates(step.of(arrays.d_gates, gate_count(cell))),
        d_state_gates(step.of(arrays.d_state_gates, gate_count(cell))),
        d_state(arrays.dh),
        d_cell(arrays.dc) {}

  template <class Units>
  NBLA_INLINE void operator()(Units u) const {
    const auto dh = u.load(dy) + u.load(d_state);
    if (cell == Cell::lstm) {
      const auto i = u.load(saved, 5, 0), f = u.load(saved, 5, 1), g = u.load(saved, 5, 2);
      const auto o = u.load(saved, 5, 3), squashed = tanh(u.load(saved, 5, 4));
      const auto dc = fma(dh * o, 1 - squashed * squashed, u.load(d_cell));
      u.store(d_gates, dc * g * i * (1 - i), dc * c.load(u) * f * (1 - f), dc * i * (1 - g * g),
              dh * squashed * o * (1 - o));
      u.store(d_cell, dc * f);
    } else if (cell == Cell::gru) {
      const auto r = u.load(saved, 4, 0), z = u.load(saved, 4, 1), n = u.load(saved, 4, 2);
      const auto dn = dh * (1 - z) * (1 - n * n);
      const auto dr = dn * u.load(saved, 4, 3) * r * (1 - r), dz = dh * (u.load(h) - n) * z * (1 - z);
      u.store(d_gates, dr, dz, dn);
      u.store(d_state_gates, dr, dz, dn * r);
      u.store(d_state, dh * z);
    } else {
      const auto state = u.load(y);
      u.store(d_gates, cell == Cell::relu ? select(state <= 0, 0, dh) : dh * (1 - state * state));
    }
  }

  Cell cell;
  const float *dy, *y, *saved, *h;
  PreviousCell c;
  float *d_gates, *d_state_gates, *d_state, *d_cell;
};

}  // namespace nbla::kernels
