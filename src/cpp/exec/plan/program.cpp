#include "exec/plan/program.hpp"

#include <numeric>

#include "core/host.hpp"
#include "core/spill.hpp"
#include "exec/eager.hpp"

namespace nbla::exec::plan {
namespace {

struct RecordedValue : ValueNode {
  RecordedValue(const TensorType& value_type, int number) : ValueNode{value_type}, id(number) {}

  int id;
};

// Marks what the live values depend on, and says which steps that takes.
std::vector<bool> propagate_liveness(const std::vector<Step>& steps, std::vector<bool>& live) {
  std::vector<bool> needed(steps.size());
  for (size_t i = steps.size(); i-- > 0;) {
    needed[i] = std::ranges::any_of(steps[i].outputs, [&](int output) { return live[output]; });
    for (const int input : steps[i].inputs) {
      if (needed[i] && input != none) live[input] = true;
    }
  }
  return needed;
}

// Only a derivation has a step whose shape depends on values.
Values run_step(const Step& step, const Values& inputs, Accelerator* device) {
  if (step.op->kind() != Op::Kind::value_shaped) return run_now(step.op, inputs, {device, step.half});
  ValueShapedOp::Tensors tensors;
  for (const Value& input : inputs) tensors.push_back(to_tensor(input));
  Values outputs;
  for (Tensor& result : static_cast<const ValueShapedOp&>(*step.op).compute(tensors))
    outputs.push_back(to_value(std::move(result)));
  return outputs;
}

}  // namespace

Uses::Uses(const Program& program)
    : producers_(program.types.size()),
      first_reader_(program.types.size() + 2),
      escapes_(program.types.size()) {
  // A counting sort of the operands by value.
  for (const Step& step : program.steps) {
    for (const int output : step.outputs) producers_[output] = &step;
    for (const int input : step.inputs) first_reader_[input + 2] += input != none;
  }
  std::partial_sum(first_reader_.begin(), first_reader_.end(), first_reader_.begin());
  readers_.resize(first_reader_.back());
  for (const Step& step : program.steps) {
    for (const int input : step.inputs) {
      if (input != none) readers_[first_reader_[input + 1]++] = &step;
    }
  }
  for (const Stage& stage : program.stages) {
    for (const Write& write : stage.writes) {
      if (write.value != none) escapes_[write.value] = true;
    }
  }
}

const Step* Uses::only_reader(int value) const {
  const auto all = readers(value);
  const bool alone =
      all.size() == 1 && !escapes(value) && producer(value) && producer(value)->stage == all[0]->stage;
  return alone ? all[0] : nullptr;
}

Value StepRecorder::value(int id) const {
  return id == none ? Value() : Value(std::make_shared<RecordedValue>(program_.types[id], id));
}

int StepRecorder::id(const Value& value) {
  return value ? static_cast<const RecordedValue*>(value.node())->id : none;
}

Values StepRecorder::record(const OpPtr& op, const Values& inputs) {
  if (op->kind() == Op::Kind::composite) return static_cast<const CompositeOp&>(*op).expand(inputs);
  Types types = checked_infer(*op, inputs);
  Step& step = steps_.emplace_back(model);
  step.op = op;
  for (const Value& input : inputs) step.inputs.push_back(id(input));
  Values outputs;
  for (TensorType& type : types) {
    step.outputs.push_back(program_.add_value(std::move(type)));
    outputs.push_back(value(step.outputs.back()));
  }
  return outputs;
}

Rewriter::Rewriter(Program& program) : program_(program), renamed_(program.types.size()) {
  std::iota(renamed_.begin(), renamed_.end(), 0);
  steps_.reserve(program.steps.size());
}

void Rewriter::stand_in_for(const Step& step) {
  recorder_.model = {nullptr, {}, {}, step.stage, step.owner, step.recompute, step.half, step.bfloat16};
}

void Rewriter::keep(Step step) {
  for (int& input : step.inputs) input = current(input);
  steps_.push_back(std::move(step));
}

void Rewriter::replace(int old, int now) { renamed_[old] = current(now); }

void Rewriter::finish() {
  program_.steps = std::move(steps_);
  for (Stage& stage : program_.stages) {
    for (Load& load : stage.loads) load.like = current(load.like);
    for (Write& write : stage.writes) write.value = current(write.value);
  }
}

void remove_dead_code(Program& program) {
  std::vector<bool> live(program.types.size());
  for (const Stage& stage : program.stages) {
    for (const Write& write : stage.writes) {
      if (write.value != none) live[write.value] = true;
    }
  }
  const std::vector<bool> needed = propagate_liveness(program.steps, live);
  std::erase_if(program.steps, [&](const Step& step) { return !needed[&step - program.steps.data()]; });
  for (Stage& stage : program.stages)
    std::erase_if(stage.loads, [&](const Load& load) { return !live[load.value]; });
}

std::vector<Step> steps_for(const std::vector<Step>& steps, std::span<const int> results,
                            size_t value_count) {
  std::vector<bool> live(value_count);
  for (const int result : results) live[result] = true;
  const std::vector<bool> needed = propagate_liveness(steps, live);
  std::vector<Step> chosen;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (needed[i]) chosen.push_back(steps[i]);
  }
  return chosen;
}

std::vector<Tensor> evaluate(const std::vector<Step>& steps, std::unordered_map<int, Tensor> known,
                             std::span<const int> results, Accelerator* device) {
  std::unordered_map<int, int> reads_left;
  for (const Step& step : steps) {
    for (const int input : step.inputs) ++reads_left[input];
  }
  for (const int result : results) ++reads_left[result];
  for (const Step& step : steps) {
    check_interrupt();
    Values inputs;
    for (const int input : step.inputs) {
      inputs.push_back(input == none ? Value() : to_value(known.at(input)));
      if (--reads_left[input] == 0) known.erase(input);
    }
    const Values outputs = blaming(step.owner, [&] { return run_step(step, inputs, device); });
    for (int i = 0; i < outputs.size(); ++i) known[step.outputs[i]] = to_tensor(outputs[i]);
    // Once a weight has been folded or packed, its original is seldom read again.
    for (const Value& input : inputs) {
      if (input) release_pages(to_tensor(input).storage);
    }
  }
  std::vector<Tensor> tensors;
  for (const int result : results) tensors.push_back(known.at(result));
  return tensors;
}

}  // namespace nbla::exec::plan
