#include "exec/plan/passes/levels.hpp"

#include <cmath>
#include <map>

#include "exec/plan/passes/level_patterns.hpp"
#include "exec/plan/passes/level_products.hpp"
#include "ops/base/expressions.hpp"
#include "schema/arithmetic.hpp"
#include "schema/convolution.hpp"
#include "schema/gather.hpp"
#include "schema/matmul.hpp"
#include "schema/shape.hpp"
#include "schema/typed.hpp"

namespace nbla::exec::plan {
namespace {

constexpr int weights_input = ProductOp::weights_input, bias_input = ProductOp::bias_input;

Value viewed(Value x, const ViewSteps& views) {
  for (int i = views.size() - 1; i >= 0; --i) x = emit_all(views[i]->op, {x})[0];
  return x;
}

// Quantising and dequantising with one scale become one step.
void recognize_grids(Program& program) {
  const Uses uses(program);
  const LevelPatterns patterns(program, uses);
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const auto x = match<schema::MulScalar>(&step) ? patterns.activations(step.outputs[0]) : std::nullopt;
    if (!x || changes_no_number(&step) || x->scale != x->divisor || x->zero.value != none ||
        !std::isnormal(x->scale.number)) {
      rewriter.keep(step);
      continue;
    }
    rewriter.stand_in_for(step);
    const kernels::LevelGrid grid{x->scale.number, -x->zero.number, x->highest - x->zero.number};
    rewriter.replace(step.outputs[0], viewed(round_to_grid(rewriter.value(x->source), grid), x->views));
  }
  rewriter.finish();
  remove_dead_code(program);
}

// A product that can run on levels, and the steps after it that it takes over.
struct LevelMatch {
  const Step *product, *last;
  QuantizedActivations x;
  QuantizedWeights weights;
  Layout view;  // of the weights' levels
  WeightAxes axes;
  kernels::LevelGrid grid = {};
};

class LevelRewriter {
 public:
  explicit LevelRewriter(Program& program) : program_(program) {}

  void run() {
    std::unordered_map<const Step*, LevelMatch> matches;  // by their last step, whose place they take
    for (const Step& step : program_.steps) {
      if (std::optional<LevelMatch> found = match_product(step)) {
        take_scaling(*found);
        take_rounding(*found);
        matches.emplace(found->last, *found);
      }
    }
    for (const Step& step : program_.steps) {
      rewriter_.stand_in_for(step);
      const auto found = matches.find(&step);
      const Value result = found != matches.end()       ? multiply(found->second)
                           : match<schema::Take>(&step) ? look_up(step)
                                                        : Value();
      result ? rewriter_.replace(step.outputs[0], result) : rewriter_.keep(step);
    }
    rewriter_.finish();
  }

 private:
  const Shape& shape(int value) const { return program_.shape(value); }
  DType dtype(int value) const { return program_.types[value].dtype; }
  static int bias_of(const Step& product) {
    return product.inputs.size() > bias_input ? product.inputs[bias_input] : none;
  }

  std::optional<WeightAxes> axes_of(const Step& step) const {
    if (as_product(&step)) return WeightAxes::of(*step.op, shape(step.inputs[weights_input]));
    const bool is_one_matrix = match<schema::TypedMatMul>(&step) && dtype(step.outputs[0]) == DType::int32 &&
                               shape(step.outputs[0])[0] == 1;
    return is_one_matrix ? std::optional(WeightAxes{2, 1, 3}) : std::nullopt;
  }

  std::optional<LevelMatch> match_product(const Step& step) const {
    const std::optional<WeightAxes> axes = axes_of(step);
    if (!axes || !steady_[step.inputs[weights_input]] || step.stage != 0 ||
        shape(step.inputs[0]).count() == 0 || shape(step.outputs[0]).count() == 0)
      return std::nullopt;
    const auto weights = patterns_.weights(step.inputs[weights_input]);
    const auto x = patterns_.activations(step.inputs[0]);
    if (!weights || !x) return std::nullopt;
    // A typed product truncates its operands.
    if (!as_product(&step) && (x->scale != Coefficient{1} || weights->scales != Coefficient{1}))
      return std::nullopt;
    std::optional<Layout> view = Layout::dense(shape(weights->levels));
    for (int i = weights->views.size() - 1; i >= 0 && view; --i)
      view = static_cast<const ViewOp&>(*weights->views[i]->op)
                 .view(*view, shape(weights->views[i]->outputs[0]));
    if (!view || (match<schema::ConvForward>(&step) && !view->is_contiguous())) return std::nullopt;
    const kernels::Int8Shape sizes = axes->sizes(view->shape);
    const LevelMatch found{&step, &step, *x, *weights, *view, *axes};
    const bool fits = sizes.taps * sizes.depth <= kernels::most_level_terms &&
                      is_by_column(found, weights->zeros) && is_by_column(found, weights->scales);
    return fits ? std::optional(found) : std::nullopt;
  }

  // Whether a coefficient of the levels has one element, or one for each column.
  bool is_by_column(const LevelMatch& found, const Coefficient& coefficient) const {
    if (coefficient.value == none || shape(coefficient.value).count() == 1) return true;
    const Shape &own = shape(coefficient.value), &levels = shape(found.weights.levels);
    const int64_t columns = found.view.shape[found.axes.columns];
    for (int axis = -own.ndim(); axis < 0; ++axis) {
      if (own.dim(axis) == columns && own.count() == columns)
        return levels.count(levels.axis(axis) + 1, levels.ndim()) == found.view.strides[found.axes.columns];
    }
    return false;
  }

  // The plain sums of a matrix product are converted to float32, and then multiplied by the product of the
  // activations' scale and the weights' scales.
  void take_scaling(LevelMatch& found) const {
    if (match<schema::ConvForward>(found.product) || bias_of(*found.product) != none ||
        found.x.scale != Coefficient{1} || found.weights.scales != Coefficient{1})
      return;
    const int64_t columns = found.view.shape[found.axes.columns];
    const Step* next;
    while ((next = uses_.only_reader(found.last->outputs[0]))) {
      const TensorType& result = program_.types[next->outputs[0]];
      const bool keeps_rows =
          match<schema::Reshape>(next) && !result.shape.empty() && result.shape.dim(-1) == columns;
      if (!keeps_rows && !changes_no_number(next) &&
          !(match<schema::Cast>(next) && result.dtype == DType::float32))
        break;
      found.last = next;
    }
    const int sums = found.last->outputs[0];
    if (!match<schema::Mul2>(next) || shape(next->outputs[0]) != shape(sums)) return;
    const Step* const scales = uses_.producer(next->inputs[next->inputs[0] == sums]);
    const auto* by_number = match<schema::MulScalar>(scales);
    if (!by_number && !match<schema::Mul2>(scales)) return;
    for (int side = 0; side < scales->inputs.size(); ++side) {
      const int single = scales->inputs[side], others = by_number ? none : scales->inputs[1 - side];
      const auto fits = [&](const Shape& x) {
        return x.count() == 1 || (x.count() == columns && x.dim(-1) == columns);
      };
      if (shape(single).count() != 1 || (!by_number && !(steady_[others] && fits(shape(others))))) continue;
      found.x.scale = {.value = single};
      found.weights.scales = {by_number ? static_cast<float>(by_number->val) : 0, others};
      found.last = next;
      return;
    }
  }

  // Without a bias, an epilogue could still bring one, which would come before the rounding.
  void take_rounding(LevelMatch& found) const {
    const Step* const next = uses_.only_reader(found.last->outputs[0]);
    if (!grid_of(next) || bias_of(*found.product) == none) return;
    found.grid = *grid_of(next);
    found.last = next;
  }

  Value multiply(const LevelMatch& found) {
    const auto& [product, last, x, weights, view, axes, grid] = found;
    const bool convolves = match<schema::ConvForward>(product);
    Value& packed = packed_[{product->inputs[weights_input], weights.scales, convolves}];
    if (!packed) {
      packed = pack_levels(rewriter_.value(weights.levels), view, axes, weights.zeros.in(rewriter_),
                           weights.scales.in(rewriter_));
    }
    Value& rows = quantized_[{product->inputs[0], x.scale, convolves}];
    if (!rows) {
      const Value source = viewed(rewriter_.value(x.source), x.views);
      rows = quantize_to_levels(source, convolves ? 1 : source.ndim() - 1, x.highest, x.divisor.in(rewriter_),
                                x.zero.in(rewriter_), x.scale.in(rewriter_));
    }
    const auto op = std::make_shared<LevelProduct>(convolves ? product->op : nullptr, view.shape,
                                                   axes.sizes(view.shape), shape(last->outputs[0]));
    op->results = {.are_integers = dtype(last->outputs[0]) == DType::int32, .after_bias = grid};
    return emit_all(op, {rows, packed, rewriter_.value(bias_of(*product))})[0];
  }

  // The rows are looked up first, and dequantised after. Null if the step is to stay as it is.
  Value look_up(const Step& step) {
    const auto table = patterns_.weights(step.inputs[0]);
    if (!table || !match<schema::Take>(&step)->strict || table->zeros.value != none ||
        table->scales.value != none)
      return {};
    const Value levels = viewed(rewriter_.value(table->levels), table->views);
    Value rows = cast(emit_all(step.op, {levels, rewriter_.value(step.inputs[1])})[0], DType::float32);
    if (table->zeros.number != 0) rows = emit(schema::AddScalar{.val = -table->zeros.number}, rows);
    return table->scales.number == 1 ? rows : emit(schema::MulScalar{.val = table->scales.number}, rows);
  }

  Program& program_;
  const Uses uses_{program_};
  const LevelPatterns patterns_{program_, uses_};
  const std::vector<bool> steady_ = steady_values(program_);
  Rewriter rewriter_{program_};
  std::map<std::tuple<int, Coefficient, bool>, Value> packed_, quantized_;
};

}  // namespace

bool reads_bytes(const Program& program) {
  return std::ranges::any_of(program.steps, [&](const Step& step) {
    return match<schema::Cast>(&step) && is_byte(program.types[step.inputs[0]].dtype);
  });
}

void multiply_levels(Program& program) {
  if (!reads_bytes(program)) return;
  recognize_grids(program);
  LevelRewriter(program).run();
}

void fuse_last_roundings(Program& program) {
  if (std::ranges::none_of(program.steps, [](const Step& step) { return grid_of(&step); })) return;
  const Uses uses(program);
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const Step* const before = grid_of(&step) ? uses.producer(step.inputs[0]) : nullptr;
    const auto finished =
        before && uses.only_reader(step.inputs[0]) ? finished_product(*before) : std::nullopt;
    const LevelProduct* const product = finished ? LevelProduct::of(*finished->product()) : nullptr;
    if (!product || finished->finish().activation) {
      rewriter.keep(step);
      continue;
    }
    rewriter.stand_in_for(step);
    const auto rounding = std::make_shared<LevelProduct>(*product);
    rounding->results.after_clamp = *grid_of(&step);
    Values inputs;
    for (const int input : before->inputs) inputs.push_back(rewriter.value(input));
    rewriter.replace(step.outputs[0],
                     emit_all(std::make_shared<FinishedProduct>(rounding, finished->finish()), inputs)[0]);
  }
  rewriter.finish();
}

bool dequantizes_array(const Program& program, const Uses& uses, const Step& step) {
  const auto weights = is_view(step) ? std::nullopt : LevelPatterns(program, uses).weights(step.outputs[0]);
  return weights && !uses.producer(weights->levels);
}

}  // namespace nbla::exec::plan
