#include "exec/plan/passes/narrow_weights.hpp"

#include <map>
#include <set>

#include "exec/plan/passes/bfloat16_products.hpp"
#include "exec/plan/passes/int8_products.hpp"
#include "exec/plan/passes/passes.hpp"
#include "ops/base/expressions.hpp"
#include "ops/narrowing.hpp"
#include "schema/arithmetic.hpp"
#include "schema/convolution.hpp"
#include "schema/gather.hpp"
#include "schema/matmul.hpp"
#include "schema/narrowing.hpp"

namespace nbla::exec::plan {
namespace {

constexpr int addend_input = FinishedProduct::addend_input;

// The base of a chain of views, and the layout that they give it.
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
    const int unscaled = is_scaled ? scaling->inputs[0] : weights;
    const auto [source, widening, view] = behind_views(program_, uses_, unscaled);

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
    const Value factors = rewriter_.value(is_scaled ? scaling->inputs[1] : none);
    if (multiplies_patches(*product.product(), shape, form)) {
      inputs[weights_input] = pack_for_patches(rewriter_.value(unscaled), factors);
      return multiply_in_int8(product, shape, form, inputs, false);
    }
    const GroupedWeights grouped{program_.shape(source), program_.shape(source).axis(groups->axis), *view};
    if (!grouped.sums_along_groups(*axes)) return {};

    Value& packed = packed_[{weights, axes->depth}];
    if (!packed) {
      packed = pack_int8(grouped, *axes, form, rewriter_.value(widening->inputs[0]),
                         rewriter_.value(widening->inputs[1]), factors);
    }
    const int axis =
        static_cast<const ProductOp&>(*product.product()).channel_axis(program_.shape(step.inputs[0]).ndim());
    const int terms = kernels::activation_terms(axes->sizes(shape));
    inputs[0] = quantized({first_alike(step.inputs[0]), axis, form, terms, step.stage});
    inputs[weights_input] = packed;
    bool adds_levels = false;
    if (form == Int8Form::spans && product.product()->as<schema::ConvForward>()) {
      convolved_in_spans_.insert(step.outputs[0]);
      if (const int addend = inputs.size() > addend_input ? step.inputs[addend_input] : none;
          addend != none) {
        // The shortcut of a residual block is added from its levels, so that its floats need not be stored.
        // It is the block's input, or a convolution of that.
        const Quantizing shortcut{first_alike(addend), axis, form, terms, step.stage};
        adds_levels = quantized_.contains(shortcut) || is_convolved_for_one_reader(addend);
        if (adds_levels) inputs[addend_input] = quantized(shortcut);
      }
    }
    return multiply_in_int8(product, shape, form, inputs, adds_levels);
  }

  // One value for all the views that show the same, such as the transpositions around channels-last layers.
  int first_alike(int value) {
    const ViewedValue viewed = behind_views(program_, uses_, value);
    if (!viewed.view) return value;
    if (*viewed.view == Layout::dense(program_.shape(viewed.value))) return viewed.value;
    auto& known = views_[viewed.value];
    for (const auto& [view, first] : known) {
      if (view == *viewed.view) return first;
    }
    return known.emplace_back(*viewed.view, value).second;
  }

  bool is_convolved_for_one_reader(int value) const {
    while (uses_.only_reader(value) && is_view(*uses_.producer(value)))
      value = uses_.producer(value)->inputs[0];
    return uses_.only_reader(value) && convolved_in_spans_.contains(value);
  }

  struct Quantizing {
    int value, channel_axis;
    Int8Form form;
    int terms, stage;

    auto operator<=>(const Quantizing&) const = default;
  };

  // Products share the levels of their data.
  Value quantized(const Quantizing& how) {
    Value& rows = quantized_[how];
    if (!rows) rows = quantize_rows(rewriter_.value(how.value), how.channel_axis, how.form, how.terms);
    return rows;
  }

  Program& program_;
  const Uses uses_{program_};
  const std::vector<bool> steady_ = steady_values(program_);
  Rewriter rewriter_{program_};
  std::map<std::pair<int, int>, Value> packed_;
  std::map<Quantizing, Value> quantized_;
  std::map<int, std::vector<std::pair<Layout, int>>> views_;  // by their base
  std::set<int> convolved_in_spans_;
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
    if (match<schema::ConvForward>(&step)) return bfloat16_dot_pays(program, step);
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
  if (!has_step<schema::DequantizeGroups>(program) && !has_step<schema::FromBfloat16>(program)) return;
  NarrowReaders(program).run();
  remove_dead_code(program);
  fuse_quantizing(program);
}

}  // namespace nbla::exec::plan
