#include "runtime/lowering.hpp"

#include "core/spill.hpp"
#include "model/constants.hpp"
#include "ops/base/expressions.hpp"

namespace nbla::model {

namespace plan = exec::plan;

Tensor ConstantSource::values(const CompiledModel& model) const {
  if (op == &ramp_op) return Ramp::from(arguments).values();
  const auto [shape, dtype] = source_type(*op, arguments, {}, model.graph().arrays);
  const Tensor stored = model.array(std::get<int64_t>(arguments[0])), array = stored.as(dtype);
  if (stored.dtype != dtype) release_pages(stored.storage);
  return array.with(array.broadcast_to(shape)).contiguous();
}

void ConstantSource::identify(const CompiledModel& model, plan::Fingerprint& fingerprint) const {
  if (op == &ramp_op) return fingerprint.add(arguments);
  const int64_t index = std::get<int64_t>(arguments[0]);
  fingerprint.add(reinterpret_cast<intptr_t>(model.identity_of_array(index)));
  fingerprint.add(model.graph().arrays[index].type);
  fingerprint.add(source_type(*op, arguments, {}, model.graph().arrays));
}

Lowering::Lowering(const ModelGraph& graph, Binding& binding, const Segment& segment, const Sizes& sizes,
                   std::span<const Tensor> carried, std::span<const State> states)
    : first_key_slot(static_cast<int>(graph.inputs.size() + segment.entering.size())), graph_(graph) {
  const Scope scope(*this);
  program.stages.emplace_back();
  // A node is seldom more than two steps, and the passes add about as many values again.
  program.steps.reserve(2 * segment.nodes.size());
  program.types.reserve(4 * segment.nodes.size());
  inputs_.resize(static_cast<int>(graph.inputs.size()));
  for (const int input : segment.inputs) {
    const Port& port = graph.inputs[input];
    if (!inputs_[input]) inputs_[input] = load({port.shape_at(sizes), port.dtype}, input, false);
  }
  int next_slot = inputs_.size();
  for (const auto [operand, slot] : segment.entering)
    binding.set_value(operand, load({carried[slot].shape, carried[slot].dtype}, next_slot++, false));
  binding.emit(segment, sizes,
               [&](const OpInfo& op, const Arguments& arguments) { return source(op, arguments); });
  for (const CarriedValue& leaving : segment.leaving) {
    const int value = plan::StepRecorder::id(binding.value_of(leaving.operand));
    program.stages[0].writes.push_back({plan::Write::Kind::store, {plan::none}, value});
  }
  binding.forget_values(segment);
  for (const State& state : states) arrange(state);
}

void Lowering::arrange(const State& state) {
  plan::Stage& stage = program.stages[0];
  const Value& past = inputs_[state.input];
  const AxisOrder order = state.order(past.ndim());
  std::ranges::find(stage.loads, plan::StepRecorder::id(past), &plan::Load::value)->order = order;
  int& result = stage.writes[state.result].value;
  result = plan::StepRecorder::id(transpose(recorder_.value(result), order));
}

// Errors name the function that the program called, and not the ops that it is written in.
Values Lowering::apply(const OpPtr& op, const Values& inputs) {
  const char*& owner = recorder_.model.owner;
  if (*owner) return recorder_.record(op, inputs);
  owner = op->info().function_name;
  Values outputs = recorder_.record(op, inputs);
  owner = "";
  return outputs;
}

Value Lowering::load(const TensorType& type, int slot, bool steady) {
  type.shape.validate();
  const int value = program.add_value(type);
  program.stages[0].loads.push_back(
      {.value = value, .type = type, .place = {slot}, .order = iota(type.shape.ndim()), .steady = steady});
  return recorder_.value(value);
}

Value Lowering::source(const OpInfo& op, const Arguments& arguments) {
  if (&op == &input_op) return inputs_[std::get<int64_t>(arguments[0])];
  const TensorType type = source_type(op, arguments, {}, graph_.arrays);
  if (&op == &key_op) {
    seeds.push_back(std::get<int64_t>(arguments[0]));
    return load(type, first_key_slot + static_cast<int>(seeds.size()) - 1, false);
  }
  weights.push_back({&op, arguments});
  return load(type, static_cast<int>(weights.size()) - 1, true);
}

}  // namespace nbla::model
