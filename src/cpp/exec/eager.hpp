// The builder that runs each op at once.
#pragma once

#include "ops/base/accelerator.hpp"

namespace nbla::exec {

using namespace ops;

Value to_value(Tensor tensor);
const Tensor& to_tensor(const Value& value);

// The inputs may be anywhere. Where the target has no kernel, the op runs on the host and leaves its results
// there.
Values run_now(const OpPtr& op, const Values& inputs, Target target = {});

class EagerBuilder final : public Builder {
 public:
  explicit EagerBuilder(Target target = {}) : target_(target) {}

  Values apply(const OpPtr& op, const Values& inputs) override { return run_now(op, inputs, target_); }
  bool eager() const override { return true; }

 private:
  Target target_;
};

}  // namespace nbla::exec
