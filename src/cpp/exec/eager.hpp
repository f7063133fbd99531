// The builder that runs each op at once.
#pragma once

#include "ops/base/op.hpp"

namespace nbla::exec {

using namespace ops;

Value to_value(Tensor tensor);
const Tensor& to_tensor(const Value& value);

Values run_now(const OpPtr& op, const Values& inputs);

class EagerBuilder final : public Builder {
 public:
  Values apply(const OpPtr& op, const Values& inputs) override { return run_now(op, inputs); }
  bool eager() const override { return true; }
};

}  // namespace nbla::exec
