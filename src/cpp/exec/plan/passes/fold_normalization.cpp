#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/products.hpp"
#include "ops/base/expressions.hpp"
#include "schema/normalization.hpp"

namespace nbla::exec::plan {

// ((x w + b) - mean) r gamma + beta = x (w s) + ((b - mean) s + beta), with s = r gamma for each channel.
// These are steps, which follow the weights. nbla/networks/folding.py folds stored ones, in float64.
void fold_normalization(Program& program) {
  if (!has_step<schema::Normalize>(program)) return;
  const std::vector<bool> steady = steady_values(program);
  const Uses uses(program);
  const auto is_steady = [&](int value) { return value == none || steady[value]; };
  const auto foldable_into = [&](const Step& step) -> const Step* {
    if (!match<schema::Normalize>(&step) || !uses.only_reader(step.inputs[0])) return nullptr;
    const Step* before = uses.producer(step.inputs[0]);
    const ProductOp* product = as_product(before);
    if (!product || !is_steady(before->inputs[1]) || !is_steady(before->inputs[2])) return nullptr;
    const auto fits = [&](int parameter) {
      const Shape& shape = program.shape(parameter);
      return steady[parameter] &&
             (shape.empty() || is_per_channel(*product, program.shape(step.inputs[0]), shape));
    };
    const bool folds = product->weights_channel_axis(program.shape(before->inputs[1]).ndim()) &&
                       std::all_of(step.inputs.begin() + 1, step.inputs.end(), fits);
    return folds ? before : nullptr;
  };

  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const Step* before = foldable_into(step);
    if (!before) {
      rewriter.keep(step);
      continue;
    }
    rewriter.stand_in_for(*before);
    const Value weights = rewriter.value(before->inputs[1]), bias = rewriter.value(before->inputs[2]);
    const int axis = *as_product(before)->weights_channel_axis(weights.ndim());
    const int64_t channels =
        program.shape(step.outputs[0])
            .dim(as_product(before)->channel_axis(program.shape(step.outputs[0]).ndim()));
    const auto parameter = [&](int input) {
      const Value value = rewriter.value(step.inputs[input]);
      return broadcast(reshape(value, {value.shape().count()}), {channels});
    };
    const Value scale = parameter(2) * parameter(3);
    const Value new_weights = weights * reshape(scale, Shape(weights.ndim(), 1).with_dim(axis, channels));
    const Value new_bias = ((bias ? bias : 0) - parameter(1)) * scale + parameter(4);
    rewriter.replace(step.outputs[0],
                     emit_all(before->op, {rewriter.value(before->inputs[0]), new_weights, new_bias})[0]);
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
