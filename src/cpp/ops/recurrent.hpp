// The calls of CellLoop and CellLoopGradient, as the time loops of the CPU and the GPU see them.
#pragma once

#include "core/copy.hpp"
#include "kernels/cell_loop.hpp"
#include "ops/base/op.hpp"
#include "schema/recurrent.hpp"

namespace nbla::ops {

kernels::CellLoop describe_layer(const schema::CellLoop& args, const Call& call);
kernels::CellLoop describe_layer(const schema::CellLoopGradient& args, const Call& call);

// `loop` works like kernels::cell_loop_forward.
template <class Loop>
void run_cell_loop(const schema::CellLoop& args, const Call& call, const Loop& loop) {
  const View &y = call.out[0], &saved = call.out[3];
  const float* state_bias = call.has(4) ? call.in[4].data() : nullptr;
  loop(describe_layer(args, call),
       kernels::CellLoopForward{call.in[0].data(), state_bias, y.data(), saved.data()}, call.workspace);
  // Both last states are the last `hidden` values in each row of the last step.
  const auto copy_last = [&](const View& sequence, const View& state) {
    const int64_t hidden = state.shape[1];
    const Layout step = sequence.sliced(0, args.reverse ? 0 : y.shape[0] - 1, 1);
    copy(sequence.with(*step.sliced(2, step.shape[2] - hidden, hidden).reshaped(state.shape)), state);
  };
  copy_last(y, call.out[1]);
  if (call.has(2)) copy_last(saved, call.out[2]);
}

// `loop` works like kernels::cell_loop_backward.
template <class Loop>
void run_cell_loop(const schema::CellLoopGradient& args, const Call& call, const Loop& loop) {
  const View &dh = call.out[2], &dc = call.out[3];
  const bool is_gru = static_cast<kernels::Cell>(args.cell) == kernels::Cell::gru;
  copy(call.in[1], dh);
  if (call.has(5)) copy(call.in[2], dc);
  loop(describe_layer(args, call),
       kernels::CellLoopBackward{call.in[0].data(), call.in[6].data(), call.in[7].data(), call.out[0].data(),
                                 call.out[is_gru].data(), dh.data(), dc.data()},
       call.workspace);
}

}  // namespace nbla::ops
