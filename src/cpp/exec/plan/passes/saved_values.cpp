// Which saved values may be rounded. Each is followed through the backward pass until it has become part of a
// gradient. Every step on the way must be known to keep a small error small. That leaves out indices,
// comparisons, logarithms, exponentials, quotients and differences of near equals, and any op that is added
// later.
#include "exec/plan/passes/products.hpp"
#include "exec/plan/passes/typed_storage.hpp"
#include "ops/base/chain.hpp"
#include "schema/activation.hpp"
#include "schema/arithmetic.hpp"
#include "schema/attention.hpp"
#include "schema/convolution.hpp"
#include "schema/normalization.hpp"
#include "schema/pooling.hpp"
#include "schema/random.hpp"
#include "schema/reduction.hpp"
#include "schema/shape.hpp"

namespace nbla::exec::plan {
namespace {

// bfloat16 has 8 significant bits.
constexpr int64_t most_exact_integer = 256;

template <class... Args>
bool is_one_of_ops(const OpInfo* info) {
  return ((info == &Args::schema_info) || ...);
}

class RoundingAnalysis {
 public:
  explicit RoundingAnalysis(const Program& program)
      : program_(program),
        uses_(program),
        is_gradient_(program.types.size()),
        is_saved_(program.types.size()),
        is_sensitive_(program.types.size()) {}

  std::vector<bool> run() {
    find_gradients();
    std::vector<bool> roundable(program_.types.size());
    for (auto step = program_.steps.rbegin(); step != program_.steps.rend(); ++step) {
      if (program_.is_backward(*step)) {
        note_backward_step(*step);
      } else if (is_view(*step)) {
        note_forward_view(*step);
      } else if (!dynamic_cast<const PackingOp*>(step->op.get())) {
        for (const int output : step->outputs) {
          roundable[output] = is_saved_[output] && bears_rounding(output) &&
                              program_.types[output].dtype == DType::float32 &&
                              count(output) >= least_rounded_elements;
        }
      }
    }
    // Where nothing else reads a value, its view is rounded, which can then join the chain that reads the
    // view.
    for (const Step& step : program_.steps) {
      if (is_view(step) && uses_.only_reader(step.inputs[0]) && roundable[step.inputs[0]]) {
        roundable[step.inputs[0]] = false;
        roundable[step.outputs[0]] = true;
      }
    }
    return roundable;
  }

 private:
  int64_t count(int value) const { return program_.shape(value).count(); }
  bool bears_rounding(int value) const { return !is_sensitive_[value] && !uses_.escapes(value); }

  void find_gradients() {
    for (const Stage& stage : program_.stages) {
      for (const Load& load : stage.loads) is_gradient_[load.value] = load.place.grad;
    }
    for (const Step& step : program_.steps) {
      const bool reads_gradient =
          std::ranges::any_of(step.inputs, [&](int input) { return input != none && is_gradient_[input]; });
      for (const int output : step.outputs) is_gradient_[output] = reads_gradient;
    }
  }

  // A view keeps its whole base in memory, so the base is the value to round.
  void note_forward_view(const Step& view) {
    const int base = view.inputs[0], result = view.outputs[0];
    if (is_saved_[result]) is_saved_[base] = true;
    if (!bears_rounding(result) || (is_saved_[result] && count(result) > count(base)))
      is_sensitive_[base] = true;
  }

  void note_backward_step(const Step& step) {
    const bool results_bear_it = std::ranges::all_of(
        step.outputs, [&](int output) { return is_gradient_[output] || bears_rounding(output); });
    for (int operand = 0; operand < step.inputs.size(); ++operand) {
      const int input = step.inputs[operand];
      if (input == none) continue;
      is_saved_[input] = true;
      if (!results_bear_it || !keeps_error_small(step, operand)) is_sensitive_[input] = true;
    }
  }

  bool keeps_error_small(const Step& step, int operand) const {
    using namespace schema;
    const OpInfo* const info = &step.op->info();
    if (is_view(step)) return count(step.outputs[0]) <= count(step.inputs[0]);
    if (const auto* op = dynamic_cast<const ChainOp*>(step.op.get()))
      return is_one_of_ops<SumOver>(info) || formula_keeps_error_small(step, op->chain(), operand);
    if (multiplies_by_weights(step) || is_one_of_ops<ConvWeightGradient>(info))
      return is_gradient_[step.outputs[0]];
    if (is_one_of_ops<Concatenate>(info) || dynamic_cast<const PackingOp*>(step.op.get())) return true;
    if (const auto* pooling = match<LinearPooling>(&step))
      return operand == 0 || Shape(pooling->kernel).count() <= most_exact_integer;  // the taps of a maximum
    if (is_one_of_ops<AttentionGradient>(info)) return operand < 3;  // queries, keys and values
    if (is_one_of_ops<StandardizeRowsGradient>(info)) return operand == 1;
    return is_one_of_ops<StandardizeRows, Dropout>(info) && operand == 0;
  }

  // This covers a formula and its gradient.
  bool formula_keeps_error_small(const Step& step, const Chain& chain, int operand) const {
    using namespace schema;
    const int input = step.inputs[operand];
    // What is broadcast, as statistics are, is small and affects many elements.
    if (chain.instructions.size() != 1 || count(input) < count(step.outputs[0])) return false;
    const OpInfo* const formula = chain.instructions[0].info;
    if (is_one_of_ops<Sub2>(formula)) return count(step.inputs[1 - operand]) < count(input);  // x - mean
    if (is_one_of_ops<Sigmoid, Tanh>(formula)) return formula == &step.op->info() || is_only_a_factor(input);
    return is_one_of_ops<Add2, Mul2, MulScalar, Normalize, NormalizeGradient, ReLU, ReLU6, LeakyReLU, ELU,
                         SELU, Swish, GELU, Mish, SoftPlus, LogSigmoid>(formula);
  }

  // The slope y (1 - y) loses its digits where y is near 1. That is harmless for a gate, but log(1 - y) would
  // magnify it.
  bool is_only_a_factor(int y) const {
    return std::ranges::all_of(uses_.readers(y), [&](const Step* reader) {
      return program_.is_backward(*reader) || match<schema::Mul2>(reader) || multiplies_by_weights(*reader);
    });
  }

  const Program& program_;
  const Uses uses_;
  std::vector<bool> is_gradient_, is_saved_, is_sensitive_;
};

}  // namespace

std::vector<bool> roundable_saved_values(const Program& program) { return RoundingAnalysis(program).run(); }

}  // namespace nbla::exec::plan
