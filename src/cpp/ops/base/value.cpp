#include "ops/base/value.hpp"

#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {
namespace {

thread_local Builder* current_builder = nullptr;

}  // namespace

Builder::Scope::Scope(Builder& builder) : outer_(std::exchange(current_builder, &builder)) {}
Builder::Scope::~Scope() { current_builder = outer_; }

Builder& Builder::current() {
  NBLA_REQUIRE(current_builder, "an op was emitted outside of any builder");
  return *current_builder;
}

Values emit_all(const OpPtr& op, Values inputs) {
  const OpInfo& info = op->info();
  if (!info.inputs.empty() && !info.inputs.back().variadic) inputs.resize(info.inputs.size());
  for (int i = 0; i < inputs.size(); ++i) {
    Value& input = inputs[i];
    if (input.number()) input = constant({}, *input.number());
    const Role role = info.input(i).role;
    if (input && role != Role::any) input = cast(input, role == Role::index ? DType::int64 : DType::float32);
  }
  return Builder::current().apply(op, inputs);
}

Value placeholder(TensorType type) { return Value(std::make_shared<ValueNode>(ValueNode{std::move(type)})); }

Values placeholders(const Types& types) {
  Values values;
  for (const TensorType& type : types) values.push_back(placeholder(type));
  return values;
}

}  // namespace nbla::ops
