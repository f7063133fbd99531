// With c = x - mean(x) over the last axis:  y = c / sqrt(mean(c^2) + eps), then perhaps gamma y + beta.
// RMS normalisation is the same with c = x, and without beta.
#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/spelled_out.hpp"
#include "ops/base/expressions.hpp"
#include "schema/arithmetic.hpp"
#include "schema/math.hpp"
#include "schema/normalization.hpp"
#include "schema/norms.hpp"
#include "schema/reduction.hpp"

namespace nbla::exec::plan {
namespace {

struct LayerNormalization {
  int x;
  double eps;
  const Step* last;
  bool centers;
  int gamma = none, beta = none;
};

class LayerNormMatcher : SpelledOut {
 public:
  using SpelledOut::SpelledOut;

  std::optional<LayerNormalization> around(const Step& scaling) const {
    const bool divides = match<schema::Div2>(&scaling);
    if (!divides && !match<schema::Mul2>(&scaling)) return std::nullopt;
    const int centered = scaling.inputs[0];
    const Step* sum = private_step<schema::AddScalar>(base_of(scaling.inputs[1], divides ? 0.5 : -0.5));
    if (!sum || base_of(averaged_in(sum->inputs[0]), 2) != centered) return std::nullopt;
    const Step* difference = uses.producer(centered);
    const bool centers = match<schema::Sub2>(difference) && difference->stage == scaling.stage &&
                         averaged_in(difference->inputs[1]) == difference->inputs[0];
    if (!centers && program.device) return std::nullopt;  // Only the CPU has that kernel.

    LayerNormalization found{centers ? difference->inputs[0] : centered, match<schema::AddScalar>(sum)->val,
                             &scaling, centers};
    found.gamma = take_parameter<schema::Mul2>(found);
    if (centers) found.beta = take_parameter<schema::Add2>(found);
    return found;
  }

 private:
  // What the value is this power of, or none.
  int base_of(int value, double exponent) const {
    if (const Step* power = private_step<schema::PowScalar>(value))
      return match<schema::PowScalar>(power)->val == exponent ? power->inputs[0] : none;
    if (const Step* root = private_step<schema::Sqrt>(value)) return exponent == 0.5 ? root->inputs[0] : none;
    if (const Step* quotient = private_step<schema::RDivScalar>(value)) {
      const bool inverts = exponent < 0 && match<schema::RDivScalar>(quotient)->val == 1;
      return inverts ? base_of(quotient->inputs[0], -exponent) : none;
    }
    const Step* product = private_step<schema::Mul2>(value);
    return product && exponent == 2 && product->inputs[0] == product->inputs[1] ? product->inputs[0] : none;
  }

  // What the value is the mean of, over the last axis, or none.
  int averaged_in(int value) const {
    const Step* quotient = private_step<schema::Div2>(value);
    const Step* total = quotient ? private_step<schema::SumOver>(quotient->inputs[0]) : nullptr;
    if (!total) return none;
    const Shape& shape = program.shape(total->inputs[0]);
    const bool is_mean = match<schema::SumOver>(total)->axes == IntList{shape.ndim() - 1} &&
                         number(quotient->inputs[1]) == shape.dim(-1) &&
                         program.shape(value).ndim() == shape.ndim();
    return is_mean ? total->inputs[0] : none;
  }

  // Extends the match by a step whose other operand runs along the last axis, and gives that operand.
  template <class Args>
  int take_parameter(LayerNormalization& found) const {
    const Step* step = next<Args>(found.last);
    if (!step) return none;
    const int other = step->inputs[step->inputs[0] == found.last->outputs[0]];
    const Shape &x = program.shape(found.x), &parameter = program.shape(other);
    if (program.shape(step->outputs[0]) != x || parameter.empty() || parameter.dim(-1) != x.dim(-1) ||
        parameter.count() != x.dim(-1)) {
      return none;
    }
    found.last = step;
    return other;
  }
};

}  // namespace

void recognize_layer_normalization(Program& program) {
  if (!has_step<schema::SumOver>(program)) return;
  const LayerNormMatcher matcher(program);
  std::unordered_map<const Step*, LayerNormalization> ends;
  for (const Step& step : program.steps) {
    if (const std::optional<LayerNormalization> found = matcher.around(step))
      ends.emplace(found->last, *found);
  }
  if (ends.empty()) return;
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const auto end = ends.find(&step);
    if (end == ends.end()) {
      rewriter.keep(step);
      continue;
    }
    rewriter.stand_in_for(step);
    const LayerNormalization& found = end->second;
    const Value x = rewriter.value(found.x);
    if (!found.centers) {
      rewriter.replace(step.outputs[0],
                       emit(schema::RmsNormalizeRows{.eps = found.eps}, x, rewriter.value(found.gamma)));
      continue;
    }
    const auto parameter = [&](int value) {
      return value == none ? Value()
                           : reshape(rewriter.value(value), Shape(x.ndim(), 1).with_dim(-1, x.dim(-1)));
    };
    const schema::Standardize standardize{.axes = {x.ndim() - 1}, .eps = found.eps};
    rewriter.replace(step.outputs[0],
                     emit_all(standardize, {x, parameter(found.beta), parameter(found.gamma)})[0]);
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
