// Stands in for the plugin's file of this name.
#pragma once

#include "controls.hpp"
#include "cuda/kernel.hpp"

namespace nbla::cuda {

// Each element of each array counts once, however often it is read.
class ByteCounter final : public DeviceKernel {
 public:
  ByteCounter(OpPtr kernel, const Request& request) : DeviceKernel(request), kernel_(std::move(kernel)) {}

  void arrange(Arrangement& arrangement) const override { kernel().arrange(arrangement); }
  bool can_overwrite(int input, int output) const override { return kernel().can_overwrite(input, output); }
  int64_t workspace(const Call& call) const override { return kernel().workspace(call); }

  void run(const Call& call) const override {
    int64_t bytes = 0;
    for (int i = 0; i < call.in.size(); ++i) bytes += call.has(i) ? bytes_of(call.in[i]) : 0;
    for (const View& view : call.out) bytes += bytes_of(view);
    emulator::count("bytes", bytes);
    kernel().run(call);
  }

 private:
  static int64_t bytes_of(const View& view) {
    int64_t bytes = size_of(view.dtype);
    for (int axis = 0; axis < view.shape.ndim(); ++axis) bytes *= view.strides[axis] ? view.shape[axis] : 1;
    return bytes;
  }

  const KernelOp& kernel() const { return static_cast<const KernelOp&>(*kernel_); }

  OpPtr kernel_;
};

inline OpPtr observed(OpPtr kernel, const Request& request) {
  return kernel ? std::make_shared<ByteCounter>(std::move(kernel), request) : nullptr;
}

}  // namespace nbla::cuda
