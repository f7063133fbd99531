#include "exec/plan/passes/narrow_weights.hpp"

#include <map>

#include "exec/plan/passes/int8_products.hpp"
#include "exec/plan/passes/passes.hpp"
#include "ops/base/expressions.hpp"
#include "ops/narrowing.hpp"
#include "schema/arithmetic.hpp"
#include "schema/gather.hpp"
#include "schema/matmul.hpp"
#include "schema/narrowing.hpp"

namespace nbla::exec::plan {
namespace {

constexpr int weights_input = ProductOp::weights_input;

// The value behind any views, and how they show it.
struct ViewedValue {
  int value;
  const Step* producer;
  std::optional<Layout> view;  // none if it takes a copy
};

ViewedValue behind_views(const Program& program, const Uses& uses, int value) {
  SmallVector<const Step*, 4> views;
  const Step* step = uses.producer(value);
  for (; step && is_view(*step); step = uses.producer(value = step->inputs[0])) views.push_back(step);
  std::optional<Layout> view = Layout::dense(program.shape(value));
  for (int i = views.size() - 1; i >= 0 && view; --i)
    view = static_cast<const ViewOp&>(*views[i]->op).view(*view, program.shape(views[i]->outputs[0]));
  return {value, step, view};
}

class NarrowReaders {
 public:
  explicit NarrowReaders(Program& program) : program_(program) {}

  void run() {
    for (const Step& step : program_.steps) {
      rewriter_.stand_in_for(step);
      const std::optional<FinishedProduct> product = finished_product(step);
      const Value result = product                      ? multiply(step, *product)
                           : match<schema::Take>(&step) ? take(step)
                                                        : Value();
      result ? rewriter_.replace(step.outputs[0], result) : rewriter_.keep(step);
    }
    rewriter_.finish();
  }

 private:
  // Each of these gives null if the step is to stay as it is.

  // The rows are looked up first, and widened after.
  Value take(const Step& step) {
    const ViewedValue viewed = behind_views(program_, uses_, step.inputs[0]);
    const Step* const widening = viewed.producer;
    const std::optional<Layout>& view = viewed.view;
    if (!widening || !view || !view->is_contiguous() || view->offset != 0 ||
        program_.shape(step.inputs[1])[2] != 1)
      return {};
    const Shape &table = view->shape, &source = program_.shape(widening->outputs[0]);
    if (source.ndim() != 2 || table != Shape{1, source[0], source[1]}) return {};
    const auto rows_of = [&](int input) {
      const Value all = rewriter_.value(widening->inputs[input]);
      return emit_all(step.op, {reshape(all, Shape{1} + all.shape()), rewriter_.value(step.inputs[1])})[0];
    };
    if (match<schema::FromBfloat16>(widening)) return emit(schema::FromBfloat16{}, rows_of(0));
    const auto* groups = match<schema::DequantizeGroups>(widening);
    if (!groups || source.axis(groups->axis) != 1) return {};
    const Value levels = rows_of(0), scales = rows_of(1);
    return emit(schema::DequantizeGroups{.axis = 2, .allows_spans = false}, levels, scales);
  }

  Value multiply(const Step& step, const FinishedProduct& product) {
    const int weights = step.inputs[weights_input];
    const Shape shape = program_.shape(weights), result = program_.shape(step.outputs[0]);
    const std::optional<WeightAxes> axes = WeightAxes::of(*product.product(), shape);
    if (!axes || !steady_[weights] || result.count() == 0 || program_.shape(step.inputs[0]).count() == 0)
      return {};
    // A folded normalisation scales each column.
    const Step* scaling = uses_.producer(weights);
    const bool is_scaled = match<schema::Mul2>(scaling) && program_.shape(scaling->inputs[0]) == shape &&
                           program_.shape(scaling->inputs[1]) ==
                               Shape(shape.ndim(), 1).with_dim(axes->columns, shape[axes->columns]);
    const auto [source, widening, view] =
        behind_views(program_, uses_, is_scaled ? scaling->inputs[0] : weights);

    Values inputs;
    for (const int input : step.inputs) inputs.push_back(rewriter_.value(input));
    if (match<schema::FromBfloat16>(widening) && !is_scaled && product.product()->as<schema::MatMul>()) {
      FinishedProduct::Finish finish = product.finish();
      finish.precision = Precision::bfloat16;  // `pack_weights` will find that they fit
      return emit_all(std::make_shared<FinishedProduct>(product.product(), finish), inputs)[0];
    }
    const auto* groups = match<schema::DequantizeGroups>(widening);
    if (!groups || !view) return {};
    const Int8Form form = int8_form(groups->allows_spans);
    if (!int8_pays(*product.product(), shape, result, form)) return {};
    const GroupedWeights grouped{program_.shape(source), program_.shape(source).axis(groups->axis), *view};
    if (!grouped.sums_along_groups(*axes)) return {};

    Value& packed = packed_[{weights, axes->depth}];
    if (!packed) {
      packed = pack_int8(grouped, *axes, form, rewriter_.value(widening->inputs[0]),
                         rewriter_.value(widening->inputs[1]),
                         rewriter_.value(is_scaled ? scaling->inputs[1] : none));
    }
    inputs[0] = quantized_data(step, product, form, kernels::activation_terms(axes->sizes(shape)));
    inputs[weights_input] = packed;
    if (form == Int8Form::spans)
      span_products_.emplace(step.outputs[0], EmittedProduct{product, shape, inputs});
    return multiply_in_int8(product, shape, form, inputs);
  }

  // Products share the levels of their data. The product that made the data rounds it too, if nothing else
  // reads it.
  Value quantized_data(const Step& step, const FinishedProduct& product, Int8Form form, int terms) {
    // Smaller data stays in the cache anyway, and its product is shared out more evenly among the threads
    // alone.
    constexpr int64_t least_fused_floats = 1 << 16;
    const int data = step.inputs[0];
    const auto channel_axis = [&](const FinishedProduct& of) {
      return static_cast<const ProductOp&>(*of.product()).channel_axis(program_.shape(data).ndim());
    };
    const auto maker = span_products_.find(data);
    if (form == Int8Form::spans && maker != span_products_.end() && uses_.only_reader(data) &&
        channel_axis(maker->second.product) == channel_axis(product) &&
        program_.shape(data).count() >= least_fused_floats)
      return multiply_and_quantize(maker->second.product, maker->second.weights, maker->second.inputs);
    Value& rows = quantized_[{data, channel_axis(product), form, terms, step.stage}];
    if (!rows) rows = quantize_rows(rewriter_.value(data), channel_axis(product), form, terms);
    return rows;
  }

  struct EmittedProduct {
    FinishedProduct product;
    Shape weights;
    Values inputs;
  };

  Program& program_;
  const Uses uses_{program_};
  const std::vector<bool> steady_ = steady_values(program_);
  Rewriter rewriter_{program_};
  std::map<std::pair<int, int>, Value> packed_;
  std::map<std::tuple<int, int, Int8Form, int, int>, Value> quantized_;
  std::map<int, EmittedProduct> span_products_;  // by their result
};

}  // namespace

void round_weights(Program& program, Precision precision) {
  const Uses uses(program);
  const std::vector<bool> steady = steady_values(program);
  const bool allows_spans = std::ranges::none_of(program.steps, [&](const Step& step) {
    if (!match<schema::MatMul>(&step)) return false;
    const Shape& weights = program.shape(step.inputs[weights_input]);
    return steady[step.inputs[weights_input]] && kernels::scores_words({weights.dim(-1), 1, weights.dim(-2)});
  });
  const auto pays = [&](const Step& step) {
    if (!as_product(&step) || step.stage != 0) return false;
    const int weights = step.inputs[weights_input];
    if (!steady[weights] || behind_views(program, uses, weights).producer) return false;
    const Shape& shape = program.shape(weights);
    if (precision == Precision::int8)
      return int8_pays(*step.op, shape, program.shape(step.outputs[0]), int8_form(allows_spans));
    return match<schema::MatMul>(&step) && shape.ndim() == 2 && shape.count() >= least_rounded_weights;
  };
  Rewriter rewriter(program);
  for (Step step : program.steps) {
    if (pays(step)) {
      rewriter.stand_in_for(step);
      const Value weights = rewriter.value(step.inputs[weights_input]);
      const int axis = WeightAxes::of(*step.op, weights.shape())->depth;
      step.inputs[weights_input] =
          StepRecorder::id(widened(narrowed(weights, precision, axis), axis, allows_spans));
    }
    rewriter.keep(std::move(step));
  }
  rewriter.finish();
}

void read_narrow_weights(Program& program) {
  if (has_step<schema::DequantizeGroups>(program) || has_step<schema::FromBfloat16>(program))
    NarrowReaders(program).run();
}

}  // namespace nbla::exec::plan
