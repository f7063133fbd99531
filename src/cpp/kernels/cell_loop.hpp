// The time loop of a recurrent layer. The state's weight is packed once for all steps.
#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

enum class Cell { tanh, relu, gru, lstm };

NBLA_INLINE constexpr int gate_count(Cell cell) { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }

// The vectors of `hidden` values that each step keeps for the gradient. They are the activated gates, and
// then an LSTM's cell or the state's share of a GRU's candidate.
NBLA_INLINE constexpr int saved_count(Cell cell) { return gate_count(cell) > 1 ? gate_count(cell) + 1 : 0; }

// No size is zero. All arrays are dense, but for the weight.
struct CellLoop {
  Cell cell;
  bool reverse;
  int64_t steps, batch, hidden;
  const float* weight;  // (gates hidden, hidden)
  int64_t weight_row, weight_column;
  const float* first_h;  // (batch, hidden)
  const float* first_c;  // the same, for an LSTM
};

struct CellLoopForward {
  const float* gates;       // (steps, batch, gates hidden): the inputs' share, with the bias
  const float* state_bias;  // (hidden) for a GRU, or null
  float* y;                 // (steps, batch, hidden)
  float* saved;             // (steps, batch, saved hidden)
};

struct CellLoopBackward {
  const float *dy, *y, *saved;
  float* d_gates;
  float* d_state_gates;  // d_gates itself, except for a GRU
  float *dh, *dc;        // they come as the last state's gradient, and leave as that of the first
};

// Bytes, aligned to 64.
NBLA_KERNEL(cell_loop_workspace, int64_t(const CellLoop& layer, bool backward));
NBLA_KERNEL(cell_loop_forward, void(const CellLoop& layer, const CellLoopForward& arrays, void* workspace));
NBLA_KERNEL(cell_loop_backward, void(const CellLoop& layer, const CellLoopBackward& arrays, void* workspace));

}  // namespace nbla::kernels
