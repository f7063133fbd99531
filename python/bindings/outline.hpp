// What an op is made of, as a list of steps without data. Exporters translate these.
#pragma once

#include <vector>

#include "ops/base/op.hpp"

namespace nbla::python {

bool is_formula(const ops::Op& op);

// Values are numbered: first the inputs, then the outputs of each step in turn.
class Outline final : private ops::Builder {
 public:
  static constexpr int absent = -1;  // also the key of a random op, which has no value to export

  struct Step {
    ops::OpPtr op;
    std::vector<int> inputs;
    std::vector<core::TensorType> outputs;
    std::vector<ops::Update> updates;
  };

  void add_input(const core::Shape& shape, core::DType dtype);
  void skip_input();

  // The conversions of the inputs, and then the op itself.
  void call(const ops::OpPtr& op);
  // The ops that a composite or a formula is written in. False for any other op.
  bool unfold(const ops::OpPtr& op);

  std::vector<Step> steps;
  std::vector<int> outputs;

 private:
  ops::Values apply(const ops::OpPtr& op, const ops::Values& inputs) override;
  ops::Value numbered(const core::TensorType& type, int number);
  ops::Values inputs_for(const ops::OpInfo& info);
  void finish(const ops::Values& results);

  ops::Values inputs_;
  int count_ = 0;
};

}  // namespace nbla::python
