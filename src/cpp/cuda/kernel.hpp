// The table of kernels. A device's kernel stands in for an op's `run`. It has the op's shape rule and, unless
// it says otherwise, its layouts, and it must allow the same overwriting of inputs.
#pragma once

#include "cuda/gpu.hpp"
#include "ops/base/chain.hpp"

namespace nbla::cuda {

struct Request {
  Gpu& gpu;
  const OpPtr& op;
  const Values& inputs;
  Precision precision;

  // The planner may give a product operands of 16 bits. Its result then has them too.
  Precision product_precision() const {
    if (inputs[0].dtype() == bfloat16_bits) return Precision::stored_bfloat16;
    return inputs[0].dtype() == DType::float16 ? Precision::stored_float16 : precision;
  }
};

class DeviceKernel : public StandIn {
 public:
  explicit DeviceKernel(const Request& request) : StandIn(request.op), gpu_(request.gpu) {}

  bool can_overwrite(int input, int output) const override { return op().can_overwrite(input, output); }

 protected:
  Gpu& gpu_;
};

// Gives null for a case that it has no kernel for.
using KernelMaker = OpPtr (*)(const Request& request);

OpPtr find_kernel(const Request& request);
bool register_kernel(const OpInfo& info, KernelMaker make);

// For every elementwise op and reduction. Null for other ops.
OpPtr make_chain_kernel(const Request& request);

// A kernel that is one function: launch(gpu, arguments, call), with the precision last if it wants that.
template <class Args, auto launch>
class PlainKernel final : public DeviceKernel {
 public:
  explicit PlainKernel(const Request& request) : DeviceKernel(request), precision_(request.precision) {}

  static OpPtr make(const Request& request) { return std::make_shared<PlainKernel>(request); }

  void run(const Call& call) const override {
    const Args& args = *op().template as<Args>();
    if constexpr (std::is_invocable_v<decltype(launch), Gpu&, const Args&, const Call&>) {
      launch(gpu_, args, call);
    } else {
      launch(gpu_, args, call, precision_);
    }
  }

 private:
  Precision precision_;
};

#define NBLA_KERNEL_MAKER(Name, ...) \
  static const bool has_##Name = register_kernel(schema::Name::schema_info, __VA_ARGS__);
#define NBLA_DEVICE_KERNEL(Name, ...) NBLA_KERNEL_MAKER(Name, PlainKernel<schema::Name, __VA_ARGS__>::make)

}  // namespace nbla::cuda
