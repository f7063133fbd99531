#include "outline.hpp"

#include "ops/base/formula_op.hpp"
#include "ops/base/wide.hpp"

namespace nbla::python {

using namespace ops;

namespace {

struct Numbered : ValueNode {
  int number;
};

int number_of(const Value& value) {
  return value ? static_cast<const Numbered*>(value.node())->number : Outline::absent;
}

}  // namespace

bool is_formula(const Op& op) { return dynamic_cast<const FormulaOp*>(&op) != nullptr; }

Value Outline::numbered(const TensorType& type, int number) {
  return Value(std::make_shared<Numbered>(Numbered{{type}, number}));
}

void Outline::add_input(const Shape& shape, DType dtype) {
  inputs_.push_back(numbered({shape, dtype}, count_++));
}

void Outline::skip_input() {
  inputs_.emplace_back();
  ++count_;
}

Values Outline::inputs_for(const OpInfo& info) {
  Values inputs = inputs_;
  if (info.inputs.empty() || !info.inputs.back().variadic) inputs.resize(info.inputs.size());
  if (info.random) inputs.back() = numbered({Shape{2}, DType::int64}, absent);
  return inputs;
}

void Outline::call(const OpPtr& op) {
  const Scope scope(*this);
  finish(emit_function(op, inputs_for(op->info())));
  const Updates updates = op->updates();  // The last step may be one that stands in for the op.
  steps.back().updates.assign(updates.begin(), updates.end());
}

bool Outline::unfold(const OpPtr& op) {
  const Scope scope(*this);
  const Values inputs = inputs_for(op->info());
  if (is_formula(*op)) {
    // A formula whose value does not depend on every input is still as large as they are.
    finish({broadcast(static_cast<const FormulaOp&>(*op).emit_value(inputs), op->infer(inputs)[0].shape)});
  } else if (op->kind() == Op::Kind::composite) {
    finish(static_cast<const CompositeOp&>(*op).expand(inputs));
  }
  return !outputs.empty();
}

Values Outline::apply(const OpPtr& op, const Values& inputs) {
  Step step{op, {}, {}, {}};
  for (const Value& input : inputs) step.inputs.push_back(number_of(input));
  for (const Update& update : op->updates()) step.updates.push_back(update);
  Values results;
  for (const TensorType& type : checked_infer(*op, inputs)) {
    step.outputs.push_back(type);
    results.push_back(numbered(type, count_++));
  }
  steps.push_back(std::move(step));
  return results;
}

void Outline::finish(const Values& results) {
  for (const Value& result : results) outputs.push_back(number_of(result));
}

}  // namespace nbla::python
