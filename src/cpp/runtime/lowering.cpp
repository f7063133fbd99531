#include "runtime/lowering.hpp"

#include "model/constants.hpp"

namespace nbla::model {

namespace plan = exec::plan;

Tensor ConstantSource::values(const CompiledModel& model) const {
  if (op == &ramp_op) return Ramp::from(arguments).values();
  const auto [shape, dtype] = source_type(*op, arguments, {}, model.graph().arrays);
  const Tensor array = model.array(std::get<int64_t>(arguments[0])).as(dtype);
  return array.with(array.broadcast_to(shape)).contiguous();
}

void ConstantSource::identify(const CompiledModel& model, plan::Fingerprint& fingerprint) const {
  if (op == &ramp_op) return fingerprint.add(arguments);
  const int64_t index = std::get<int64_t>(arguments[0]);
  fingerprint.add(reinterpret_cast<intptr_t>(model.identity_of_array(index)));
  fingerprint.add(model.graph().arrays[index].type);
  fingerprint.add(source_type(*op, arguments, {}, model.graph().arrays));
}

Lowering::Lowering(const ModelGraph& graph, const Variant& variant, const Sizes& sizes)
    : binding(variant, sizes), graph_(graph) {
  const Scope scope(*this);
  program.stages.emplace_back();
  // A node is seldom more than two steps, and the passes add about as many values again.
  program.steps.reserve(2 * variant.nodes.size());
  program.types.reserve(4 * variant.nodes.size());
  for (const Port& port : graph.inputs) inputs_.push_back(load({port.shape_at(sizes), port.dtype}, false));
  binding.emit_early_nodes(
      [&](const OpInfo& op, const Arguments& arguments) { return source(op, arguments); });
  for (int i = 0; i < std::ssize(variant.nodes); ++i) {
    has_late_nodes |= binding.is_late(i);
    if (binding.is_late(i)) std::ranges::for_each(variant.nodes[i].inputs, [&](Operand x) { hand_over(x); });
  }
  for (const Operand result : variant.results) hand_over(result);
  binding.forget_values();
}

Values Lowering::apply(const OpPtr& op, const Values& inputs) {
  recorder_.model.owner = op->info().function_name;
  return recorder_.record(op, inputs);
}

Value Lowering::load(const TensorType& type, bool steady) {
  type.shape.validate();
  const int slot = static_cast<int>(steady ? weights.size() : inputs_.size() + seeds.size());
  const int value = program.add_value(type);
  program.stages[0].loads.push_back(
      {.value = value, .type = type, .place = {slot}, .order = iota(type.shape.ndim()), .steady = steady});
  return recorder_.value(value);
}

Value Lowering::source(const OpInfo& op, const Arguments& arguments) {
  if (&op == &input_op) return inputs_[std::get<int64_t>(arguments[0])];
  const Value value = load(source_type(op, arguments, {}, graph_.arrays), &op != &key_op);
  if (&op == &key_op)
    seeds.push_back(std::get<int64_t>(arguments[0]));
  else
    weights.push_back({&op, arguments});
  return value;
}

void Lowering::hand_over(Operand operand) {
  if (!operand || binding.is_late(operand.node)) return;
  const int value = plan::StepRecorder::id(binding.value_of(operand));
  program.stages[0].writes.push_back({plan::Write::Kind::store, {plan::none}, value});
  handed_over.push_back(operand);
}

}  // namespace nbla::model
