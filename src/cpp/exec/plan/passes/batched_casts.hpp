// In 16 bits, each weight is narrowed before its products, and each gradient in bfloat16 is widened after its
// own. That would cost a device a launch for each.
#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// Between float32 and either dtype of 16 bits, on the tensor's device.
Tensor converted_floats(const Tensor& tensor, DType dtype);

// Converts each input, between float32 and 16 bits, to the output of the same number.
class CastEach final : public KernelOp {
 public:
  CastEach(Types outputs, std::vector<AxisOrder> orders)
      : outputs_(std::move(outputs)), orders_(std::move(orders)) {}

  const OpInfo& info() const override;
  Types infer(const Values&) const override { return outputs_; }
  void arrange(Arrangement& arrangement) const override;
  void run(const Call& call) const override;

 private:
  Types outputs_;
  std::vector<AxisOrder> orders_;  // of the outputs
};

// A device's stage narrows the arrays that it loads in one step, and widens those that it stores in another.
void batch_casts(Program& program);

}  // namespace nbla::exec::plan
