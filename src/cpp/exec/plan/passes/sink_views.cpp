#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/products.hpp"
#include "ops/base/chain.hpp"
#include "ops/base/expressions.hpp"

#include "schema/shape.hpp"

namespace nbla::exec::plan {
namespace {

// A value that is a view of a product's result, or of elementwise steps on one.
struct Viewed {
  int base;
  const Step* view;
};

bool is_elementwise(const Step& step) {
  const auto* op = dynamic_cast<const ChainOp*>(step.op.get());
  return op && !op->chain().reduces() && step.outputs.size() == 1;
}

// Whether an operand runs along the last axis alone, and the reshape leaves that axis as it is.
bool is_bias(const Program& program, const Step& reshaping, const Shape& operand) {
  const int64_t count = operand.count();
  return operand.dim(-1) == count && program.shape(reshaping.inputs[0]).dim(-1) == count &&
         program.shape(reshaping.outputs[0]).dim(-1) == count;
}

// Whether the view can be undone on another operand without broadcasting that first.
bool can_undo(const Program& program, const Step& view, const Shape& operand) {
  const Shape& shape = program.shape(view.outputs[0]);
  if (operand.empty()) return true;
  if (match<schema::Transpose>(&view)) return operand.ndim() == shape.ndim();
  return operand == shape || is_bias(program, view, operand);
}

Value undo(const Program& program, const Step& view, const Value& operand) {
  if (operand.shape().empty()) return operand;
  const auto* transposition = match<schema::Transpose>(&view);
  if (!transposition) {
    const Shape base = program.shape(view.inputs[0]);
    return reshape(operand, operand.shape().count() == base.count()
                                ? base
                                : Shape(base.ndim(), 1).with_dim(-1, base.dim(-1)));
  }
  IntList inverse = transposition->axes;
  for (int axis = 0; axis < inverse.size(); ++axis)
    inverse[operand.shape().axis(transposition->axes[axis])] = axis;
  return transpose(operand, inverse);
}

}  // namespace

void sink_views(Program& program) {
  const Uses uses(program);
  Rewriter rewriter(program);
  std::unordered_map<int, Viewed> viewed;
  for (const Step& step : program.steps) {
    const int result = step.outputs[0];
    if ((match<schema::Reshape>(&step) || match<schema::Transpose>(&step)) &&
        uses.only_reader(step.inputs[0]) && as_product(uses.producer(step.inputs[0]))) {
      viewed[result] = {step.inputs[0], &step};
    }
    const auto is_viewed = [&](int input) { return viewed.contains(input) && uses.only_reader(input); };
    const auto* found = std::ranges::find_if(step.inputs, is_viewed);
    const Viewed source = found == step.inputs.end() ? Viewed{} : viewed[*found];
    if (!source.view || !is_elementwise(step) || program.shape(*found) != program.shape(result) ||
        !std::ranges::all_of(
            step.inputs, [&](int input) { return can_undo(program, *source.view, program.shape(input)); })) {
      rewriter.keep(step);
      continue;
    }
    rewriter.stand_in_for(step);
    Values operands;
    for (const int input : step.inputs) {
      operands.push_back(input == *found ? rewriter.value(source.base)
                                         : undo(program, *source.view, rewriter.value(input)));
    }
    const Value base = emit_all(step.op, operands)[0];
    rewriter.replace(result, emit_all(source.view->op, {base})[0]);
    viewed[result] = {StepRecorder::id(base), source.view};
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
