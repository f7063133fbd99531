#include "exec/plan/passes/level_matches.hpp"

#include <unordered_set>

#include "ops/convolution.hpp"
#include "schema/activation.hpp"
#include "schema/arithmetic.hpp"
#include "schema/convolution.hpp"
#include "schema/padding.hpp"
#include "schema/shape.hpp"
#include "schema/typed.hpp"

namespace nbla::exec::plan {
namespace {

// A panel multiplies all the channels of its groups. With fewer on a side than a word has, that wastes more
// than integers gain.
constexpr int64_t least_group_channels = 4;

bool has_kernel(const kernels::LevelShape& sizes) {
  const bool has_wide_groups = std::min(sizes.depth, sizes.columns / sizes.groups) >= least_group_channels;
  return sizes.taps * sizes.depth <= kernels::most_level_terms &&
         (sizes.groups == 1 || has_wide_groups || is_depthwise(sizes));
}

bool clamps(const LevelMatch& found) { return found.clamp.low == 0; }

class LevelMatcher {
 public:
  LevelMatcher(const Program& program, const Uses& uses) : program_(program), uses_(uses) {}

  std::unordered_map<const Step*, LevelMatch> run() {
    std::unordered_map<const Step*, LevelMatch> matches;
    // Backwards, so that of two products that are added the later takes the sum.
    for (auto step = program_.steps.rbegin(); step != program_.steps.rend(); ++step) {
      std::optional<LevelMatch> found = match_product(*step);
      if (!found) continue;
      take_scaling(*found);
      take_rounding(*found);
      if (found->results.last_grid.step != 0 || !is_depthwise(found->source.sizes()))
        matches.emplace(found->last, *found);
    }
    return matches;
  }

 private:
  const Shape& shape(int value) const { return program_.shape(value); }
  DType dtype(int value) const { return program_.types[value].dtype; }

  std::optional<WeightAxes> axes_of(const Step& step) const {
    if (match<schema::ConvForward>(&step)) return WeightAxes{0, 1, 2};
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
    int data = step.inputs[0];
    std::optional<kernels::Conv> conv;
    if (const auto* args = match<schema::ConvForward>(&step)) {
      conv = describe_conv(*args, shape(data), shape(step.inputs[weights_input]), shape(step.outputs[0]));
      take_padding(data, *conv);
    }
    const auto weights = patterns_.weights(step.inputs[weights_input]);
    const auto x = patterns_.activations(data);
    if (!weights || !x) return std::nullopt;
    // A typed product truncates its operands.
    if (!as_product(&step) && (x->scale != Coefficient{1} || weights->scales != Coefficient{1}))
      return std::nullopt;
    std::optional<Layout> view = Layout::dense(shape(weights->levels));
    for (int i = weights->views.size() - 1; i >= 0 && view; --i)
      view = static_cast<const ViewOp&>(*weights->views[i]->op)
                 .view(*view, shape(weights->views[i]->outputs[0]));
    if (!view || (conv && !view->is_contiguous())) return std::nullopt;
    const int bias = step.inputs.size() > bias_input ? step.inputs[bias_input] : none;
    const LevelMatch found{&step, &step, data, bias, *x, *weights, {*view, *axes, conv ? conv->groups : 1},
                           conv};
    const bool fits = has_kernel(found.source.sizes()) && is_by_column(found, weights->zeros) &&
                      is_by_column(found, weights->scales);
    return fits ? std::optional(found) : std::nullopt;
  }

  // Uneven padding is a step of its own, but the kernels can do any.
  void take_padding(int& data, kernels::Conv& conv) const {
    const Step* const padding = uses_.producer(data);
    if (!pads_with_zeros(padding)) return;
    const IntList& offsets = match<schema::Extend>(padding)->offsets;
    const Shape &x = shape(padding->inputs[0]), &padded = shape(data);
    for (int axis = 0; axis < x.ndim(); ++axis) {
      const bool holds_x = x[axis] > 0 && offsets[axis] >= 0 && offsets[axis] + x[axis] <= padded[axis];
      if (!holds_x || (axis < 2 && x[axis] != padded[axis])) return;
    }
    for (int axis = 2; axis < x.ndim(); ++axis) {
      kernels::WindowAxis& window = conv.axes[kernels::window_rank - x.ndim() + axis];
      window.in = x[axis];
      window.pad += offsets[axis];
    }
    data = padding->inputs[0];
  }

  // Whether a coefficient of the levels has one element, or one for each column.
  bool is_by_column(const LevelMatch& found, const Coefficient& coefficient) const {
    if (coefficient.value == none || shape(coefficient.value).count() == 1) return true;
    const Shape &own = shape(coefficient.value), &levels = shape(found.weights.levels);
    const int64_t columns = found.source.view.shape[found.source.axes.columns];
    for (int axis = -own.ndim(); axis < 0; ++axis) {
      if (own.dim(axis) == columns && own.count() == columns)
        return levels.count(levels.axis(axis) + 1, levels.ndim()) ==
               found.source.view.strides[found.source.axes.columns];
    }
    return false;
  }

  // The plain sums of a matrix product are converted to float32, and then multiplied by the product of the
  // activations' scale and the weights' scales.
  void take_scaling(LevelMatch& found) const {
    if (found.convolution || found.bias != none || found.x.scale != Coefficient{1} ||
        found.weights.scales != Coefficient{1})
      return;
    const int64_t columns = found.source.sizes().columns;
    const Step* next;
    while ((next = uses_.only_reader(found.last->outputs[0]))) {
      const TensorType& result = program_.types[next->outputs[0]];
      if (!keeps_rows(program_, *next) && !changes_no_number(next) &&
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

  // It goes as far as the last rounding in: bias, rounding, addend, ReLU, rounding. Each part may be missing.
  void take_rounding(LevelMatch& found) {
    LevelMatch tried = found;
    const Step* sum = nullptr;
    while (const Step* const next = uses_.only_reader(tried.last->outputs[0])) {
      const int value = std::exchange(tried.last, next)->outputs[0];
      const kernels::LevelGrid* const grid = grid_of(next);
      if (!grid) {
        if (taken_sums_.contains(next) || !take_step(tried, *next, value)) return;
        if (!sum && tried.addend != none) sum = next;
        continue;
      }
      if (grid->step < 0) return;
      found = tried;
      found.results.last_grid = *grid;
      if (sum) taken_sums_.insert(sum);
      if (sum || clamps(tried) || tried.results.first_grid.step != 0 || is_depthwise(tried.source.sizes()))
        return;
      tried.results.first_grid = *grid;
    }
  }

  bool take_step(LevelMatch& found, const Step& step, int value) const {
    if (changes_no_number(&step) || (!found.convolution && keeps_rows(program_, step))) return true;
    if (clamps(found)) return false;
    if (match<schema::ReLU>(&step) || match<schema::ReLU6>(&step)) {
      found.clamp.low = 0;
      if (match<schema::ReLU6>(&step)) found.clamp.high = 6;
      return true;
    }
    const Shape& result = shape(value);
    if (!match<schema::Add2>(&step) || shape(step.outputs[0]) != result || found.addend != none) return false;
    const int other = step.inputs[step.inputs[0] == value];
    const Shape& term = shape(other);
    const int axis = found.channel_axis(result) - result.ndim();
    const bool is_bias =
        term.ndim() >= -axis && term.dim(axis) == result.dim(axis) && term.count() == term.dim(axis);
    if (is_bias && steady_[other] && found.bias == none && found.results.first_grid.step == 0) {
      found.bias = other;
      return true;
    }
    found.addend = other;
    found.addend_levels = patterns_.activations(other);
    return term == result && found.addend_levels && found.addend_levels->is_on_grid &&
           !is_depthwise(found.source.sizes());
  }

  const Program& program_;
  const Uses& uses_;
  const LevelPatterns patterns_{program_, uses_};
  const std::vector<bool> steady_ = steady_values(program_);
  std::unordered_set<const Step*> taken_sums_;
};

}  // namespace

std::unordered_map<const Step*, LevelMatch> match_level_products(const Program& program, const Uses& uses) {
  return LevelMatcher(program, uses).run();
}

bool keeps_rows(const Program& program, const Step& step) {
  if (!match<schema::Reshape>(&step)) return false;
  const Shape &x = program.shape(step.inputs[0]), &y = program.shape(step.outputs[0]);
  return !x.empty() && !y.empty() && x.dim(-1) == y.dim(-1);
}

}  // namespace nbla::exec::plan
