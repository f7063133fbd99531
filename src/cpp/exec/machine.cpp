#include "exec/machine.hpp"

#include "ops/base/expressions.hpp"
#include "ops/base/wide.hpp"

namespace nbla::exec {

void check_shapes(const Schedule& schedule, int task) {
  const CgFunction& node = schedule.node(task);
  for (int i = 0; i < node.input_count() + node.output_count(); ++i) {
    const int slot = schedule.input(task, i).slot;
    if (slot == Pattern::none) continue;
    const Value& expected =
        i < node.input_count() ? node.input_types()[i] : node.output_types()[i - node.input_count()];
    NBLA_REQUIRE(schedule.slot(slot).shape() == expected.shape(),
                 "backward: a variable's shape has changed from {} to {} since the forward pass",
                 expected.shape(), schedule.slot(slot).shape());
  }
}

Values evaluate_node(const CgFunction& node, Machine& machine) {
  Values inputs;
  for (int i = 0; i < node.input_count(); ++i) {
    Value& input = inputs.emplace_back();
    if (!node.input(i)) continue;
    const ArrayOf array{*node.input(i)->variable()};
    std::optional<DType> dtype = node.input_dtype(i);
    if (!dtype && converts_unless_wide(*node.op(), i)) dtype = machine.wide_or_float32(array);
    input = machine.load(array, dtype);
  }
  return node.evaluate(std::move(inputs));
}

void forward_node(const CgFunction& node, Machine& machine, bool repeat) {
  if (node.is_alias()) return;
  for (int i = 0; i < std::ssize(node.kept_inputs) && !repeat; ++i) {
    if (node.kept_inputs[i] && node.input(i))
      machine.store({*node.kept_inputs[i]}, machine.load({*node.input(i)->variable()}, node.input_dtype(i)));
  }
  const Values outputs = evaluate_node(node, machine);
  for (int i = 0; i < node.output_count(); ++i) machine.store({*node.output_slot(i)}, outputs[i]);
  for (const auto [input, output] : node.updates()) {
    if (node.input(input) && !repeat) machine.store({*node.input(input)->variable()}, outputs[output]);
  }
}

void backward_task(const Schedule& schedule, int task, Machine& machine) {
  const CgFunction& node = schedule.node(task);
  GradQuery query{node.input_types(), schedule.wanted(task)};
  const Reads reads = node.reads(query.wanted);
  for (int i = 0; i < node.input_count(); ++i) {
    if (schedule.input(task, i).slot == Pattern::none) continue;
    Variable& slot = schedule.slot(schedule.input(task, i).slot);
    if (reads.has_input(i)) query.inputs[i] = machine.load({slot}, query.inputs[i].dtype());
  }
  Values outputs = node.output_types(), dys;
  for (int i = 0; i < node.output_count(); ++i) {
    const Pattern::SlotUse& output = schedule.output(task, i);
    if (reads.has_output(i)) outputs[i] = machine.load({schedule.slot(output.slot)}, outputs[i].dtype());
    const bool has_dy = output.grad_slot != Pattern::none;
    dys.push_back(has_dy ? machine.load({schedule.slot(output.grad_slot), true}, DType::float32) : Value());
  }

  Grad g(std::move(query), std::move(outputs), reads, std::move(dys));
  node.op()->grad(g);
  for (int i = 0; i < node.input_count(); ++i) {
    const Pattern::SlotUse& input = schedule.input(task, i);
    if (input.grad_slot == Pattern::none) continue;
    const ArrayOf target{schedule.slot(input.grad_slot), true};
    const Value gradient = std::exchange(g.results()[i], {});
    if (!gradient && input.overwrites) machine.zero(target);
    if (gradient && input.overwrites) machine.store(target, cast(gradient, node.storage_dtype()));
    if (gradient && !input.overwrites) machine.add(target, gradient, node.storage_dtype());
  }
}

}  // namespace nbla::exec
