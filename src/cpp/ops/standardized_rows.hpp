// From the calls of StandardizeRows and its gradient to what their kernels take.
#pragma once

#include "kernels/normalization.hpp"
#include "ops/base/op.hpp"
#include "schema/normalization.hpp"

namespace nbla::ops {

inline kernels::RowStandardization describe_rows(const schema::StandardizeRows& args, const Call& call) {
  const auto optional = [&](int input) { return call.has(input) ? call.in[input].data() : nullptr; };
  return {.rows = call.out[1].shape.count(),
          .columns = call.out[0].shape.dim(-1),
          .eps = static_cast<float>(args.eps),
          .x = call.in[0].data(),
          .beta = optional(1),
          .gamma = optional(2),
          .y = call.out[0].data(),
          .mean = call.out[1].data(),
          .variance = call.out[2].data()};
}

inline kernels::RowNormalization describe_rows(const schema::StandardizeRowsGradient&, const Call& call) {
  return {.rows = call.in[1].shape[0],
          .columns = call.in[1].shape[1],
          .dy = call.in[0].data(),
          .x = call.in[1].data(),
          .mean = call.in[2].data(),
          .r = call.in[3].data(),
          .gamma = call.in[4].data(),
          .dx = call.out[0].data(),
          .dbeta = call.out[1].data(),
          .dgamma = call.out[2].data()};
}

}  // namespace nbla::ops
