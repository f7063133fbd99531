#include "fixed_program.hpp"

#include "core/allocator.hpp"
#include "core/copy.hpp"
#include "exec/plan/passes/passes.hpp"
#include "formulas/cells.hpp"
#include "kernels/cell_loop.hpp"
#include "ops/base/formula_op.hpp"
#include "runtime/lowering.hpp"
#include "schema/recurrent.hpp"

namespace nbla::python {

using namespace ops;
namespace plan = exec::plan;

namespace {

// Each step is owned by the function of the model that it came from, since a refusal must name that.
class FunctionRecorder final : public Builder {
 public:
  explicit FunctionRecorder(plan::Program& program) : steps(program, program.steps) {}

  Values apply(const OpPtr& op, const Values& inputs) override {
    if (depth_++ == 0) steps.model.owner = op->info().function_name;
    Values outputs = steps.record(op, inputs);
    --depth_;
    return outputs;
  }

  plan::StepRecorder steps;

 private:
  int depth_ = 0;
};

void require_fixed_shapes(const model::Variant& variant, const model::Segmentation& segmentation) {
  if (!segmentation.reads_values()) return;
  const std::vector<model::ValueShapedNode>& nodes = segmentation.segments[0].value_shaped;
  fail(Exception::Kind::value, "the shape of {} depends on values, but C source has fixed sizes",
       nodes.empty() ? "an array" : variant.nodes[nodes[0].node].op->function_name);
}

ScalarFormula record_formula(int operands, FunctionRef<Values(const Values&)> body) {
  plan::Program scalars;
  for (int i = 0; i < operands; ++i) scalars.add_value({});
  plan::Rewriter recorder(scalars);
  Values in;
  for (int i = 0; i < operands; ++i) in.push_back(recorder.value(i));
  std::vector<int> results;
  for (const Value& result : body(in)) results.push_back(plan::StepRecorder::id(broadcast(result, {})));
  recorder.finish();
  return {plan::steps_for(scalars.steps, results, scalars.types.size()), results};
}

ScalarFormula cell_formula(kernels::Cell cell) {
  const int gates = kernels::gate_count(cell);
  return record_formula(2 * gates + 2, [&](const Values& in) -> Values {
    const auto sum = [&](int gate) { return in[gate] + in[gates + gate]; };
    const Value &state = in[2 * gates], &memory = in[2 * gates + 1];
    if (cell == kernels::Cell::lstm) {
      const auto next = formulas::lstm_step(sum(0), sum(1), sum(2), sum(3), memory);
      return {next.h, next.c};
    }
    if (cell == kernels::Cell::gru)
      return {formulas::gru_step(sum(0), sum(1), in[2], in[gates + 2], state).h};
    return {formulas::elman_step(sum(0), cell == kernels::Cell::relu)};
  });
}

}  // namespace

FixedProgram::FixedProgram(const model::CompiledModel& model, const model::Sizes& sizes) {
  lower(model, sizes);
  for (const auto pass : {plan::fold_constants, plan::simplify, plan::sink_views, plan::fold_normalization}) {
    plan::remove_dead_code(program);
    pass(program);
  }
  plan::remove_dead_code(program);
  compute_constants();
  for (const plan::Write& write : program.stages[0].writes) results.push_back(write.value);
}

void FixedProgram::lower(const model::CompiledModel& model, const model::Sizes& sizes) {
  model::bind_some_variant(model.graph(), sizes, [&](const model::Variant& variant) {
    const model::Segmentation segmentation(variant);
    require_fixed_shapes(variant, segmentation);
    program = {};
    inputs.clear();
    for (const model::Port& port : model.graph().inputs)
      inputs.push_back(program.add_value({port.shape_at(sizes), port.dtype}));

    FunctionRecorder builder(program);
    const Builder::Scope scope(builder);
    model::Binding binding(variant);
    binding.emit(segmentation.segments[0], sizes, [&](const OpInfo& op, const Arguments& arguments) {
      if (&op == &model::input_op) return builder.steps.value(inputs[std::get<int64_t>(arguments[0])]);
      const int value = program.add_value(model::source_type(op, arguments, {}, model.graph().arrays));
      if (&op != &model::key_op)
        program.constants[value] = model::ConstantSource{&op, arguments}.values(model);
      return builder.steps.value(value);
    });
    plan::Stage& stage = program.stages.emplace_back();
    for (const model::NodeOutput result : variant.results)
      stage.writes.push_back(
          {plan::Write::Kind::store, {plan::none}, plan::StepRecorder::id(binding.value_of(result))});
  });
}

void FixedProgram::compute_constants() {
  std::vector<plan::Step> remaining;
  for (plan::Step& step : program.steps) {
    const auto is_known = [&](int input) { return input == plan::none || is_constant(input); };
    if (!std::ranges::all_of(step.inputs, is_known)) {
      remaining.push_back(std::move(step));
      continue;
    }
    std::unordered_map<int, Tensor> known;
    for (const int input : step.inputs) {
      if (input != plan::none) known[input] = program.constants.at(input);
    }
    const std::vector<Tensor> outputs =
        plan::evaluate({step}, std::move(known), {step.outputs.begin(), step.outputs.end()});
    for (int i = 0; i < step.outputs.size(); ++i) program.constants[step.outputs[i]] = outputs[i];
  }
  program.steps = std::move(remaining);
}

std::vector<std::vector<int>> FixedProgram::fused_steps() const {
  // A chain knows only the ops of its steps, so each step gets an op of its own to be recognised by.
  plan::Program fused = program;
  std::unordered_map<const Op*, int> step_of;
  for (int i = 0; i < std::ssize(fused.steps); ++i) {
    OpPtr& op = fused.steps[i].op;
    if (step_of.contains(op.get())) op = make_op(op->info(), op->arguments());
    step_of[op.get()] = i;
  }
  plan::fuse_chains(fused);
  std::vector<std::vector<int>> groups;
  for (const plan::Step& step : fused.steps) {
    std::vector<int>& group = groups.emplace_back();
    for (const OpPtr& part : parts_of(step.op)) group.push_back(step_of.at(part.get()));
  }
  return groups;
}

ScalarFormula FixedProgram::formula(int step) const {
  const Op& op = *program.steps[step].op;
  if (const auto* layer = op.as<schema::CellLoop>())
    return cell_formula(static_cast<kernels::Cell>(layer->cell));
  const auto* elementwise = dynamic_cast<const FormulaOp*>(&op);
  if (!elementwise) return {};
  return record_formula(program.steps[step].inputs.size(),
                        [&](const Values& in) { return Values{elementwise->emit_value(in)}; });
}

bool FixedProgram::apply_view(int step, Layout& layout) const {
  const plan::Step& view = program.steps[step];
  const std::optional<Layout> result =
      static_cast<const ViewOp&>(*view.op).view(layout, shape_of(view.outputs[0]));
  if (result) layout = *result;
  return result.has_value();
}

std::vector<Tensor> FixedProgram::evaluate(const std::vector<int>& given, const std::vector<View>& arrays,
                                           const std::vector<int>& wanted) const {
  std::unordered_map<int, Tensor> known = program.constants;
  for (size_t i = 0; i < given.size(); ++i) {
    known[given[i]] = Tensor::empty(Layout::dense(arrays[i].shape), arrays[i].dtype);
    copy(arrays[i], known[given[i]]);
  }
  std::vector<plan::Step> steps = program.steps;
  std::erase_if(steps, [&](const plan::Step& step) { return known.contains(step.outputs[0]); });
  std::vector<Tensor> tensors =
      plan::evaluate(plan::steps_for(steps, wanted, program.types.size()), std::move(known), wanted);
  for (Tensor& tensor : tensors) tensor = tensor.contiguous();
  return tensors;
}

// The planner aligns blocks to cache lines, which a microcontroller has no bytes for. So they are scaled.
std::vector<int64_t> arena_offsets(const std::vector<std::vector<int64_t>>& blocks, int64_t alignment) {
  const int64_t scale = memory_alignment / alignment;
  std::vector<plan::Lifetime> lifetimes;
  for (const std::vector<int64_t>& block : blocks)
    lifetimes.push_back({block[0] * scale, static_cast<int>(block[1]), static_cast<int>(block[2])});
  std::vector<int64_t> offsets = plan::place_in_arena(lifetimes).offsets;
  for (int64_t& offset : offsets) offset /= scale;
  return offsets;
}

}  // namespace nbla::python
