#pragma once

#include "kernels/epilogue.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {

// A matrix product or a convolution: data times weights, plus an optional bias. The planner gives these an
// epilogue, and keeps their weights packed.
class ProductOp : public KernelOp {
 public:
  static constexpr int weights_input = 1, bias_input = 2;

  // The axis of the result that the bias runs along. It is the innermost in memory.
  virtual int channel_axis(int ndim) const = 0;
  // The axis of the weights that matches it, if there is a single one.
  virtual std::optional<int> weights_channel_axis(int weights_ndim) const = 0;

  // Zero if these weights cannot be packed.
  virtual int64_t packed_floats(const Call& call) const = 0;
  // Calls with the same weights pack them alike if this is the same.
  virtual int64_t packed_format(const Call&) const { return 0; }
  virtual void pack(const Call& call, float* packed) const = 0;

  // `packed` is null, or stands in for the weights. The epilogue already has the bias.
  virtual int64_t workspace_with(const Call& call, bool packed) const = 0;
  virtual void multiply(const Call& call, const kernels::Epilogue& epilogue, const float* packed) const = 0;

  int64_t workspace(const Call& call) const final { return workspace_with(call, false); }
  void run(const Call& call) const final {
    multiply(call, {.bias = call.has(bias_input) ? call.in[bias_input].data() : nullptr}, nullptr);
  }
};

template <class Args>
using Product = Definition<Args, ProductOp>;

}  // namespace nbla::ops
