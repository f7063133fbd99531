#include "schema/attention.hpp"

#include "exec/plan/passes/attention_operands.hpp"
#include "exec/plan/passes/half_roundings.hpp"
#include "exec/plan/passes/narrow_kernels.hpp"
#include "exec/plan/passes/passes.hpp"
#include "kernels/attention.hpp"
#include "ops/base/expressions.hpp"
#include "schema/arithmetic.hpp"
#include "schema/extremes.hpp"
#include "schema/logic.hpp"
#include "schema/matmul.hpp"
#include "schema/reduction.hpp"
#include "schema/shape.hpp"
#include "schema/softmax.hpp"

namespace nbla::exec::plan {
namespace {

struct AttentionMatch {
  Masking masking;
  int q = none, keys = none, v = none;  // `keys` is k^T
  double scale = 1;
  bool zeroes_nan = false;
  const Step* row_choice = nullptr;  // makes whole rows of weights zero, and so those of the result
  const Step* output = nullptr;

  // The gradient's steps, if the program has them.
  int dy = none;
  const Step *dq = nullptr, *dkeys = nullptr, *dv = nullptr;

  // Of the forward kernel, once it is emitted.
  Values operands = {}, results = {};
  bool causal = false;

  OpPtr forward_op() const {
    return schema::Attention{.scale = scale, .zeroes_nan = zeroes_nan, .causal = causal}.make();
  }
  OpPtr gradient_op() const { return schema::AttentionGradient{.scale = scale, .causal = causal}.make(); }
  Values gradient_inputs(const Value& gradient, const Value& log_sums, const Value& y) const {
    Values inputs = operands;
    inputs.append(Values{gradient, log_sums, y});
    return inputs;
  }
};

class AttentionMatcher : public SpelledOut {
 public:
  using SpelledOut::SpelledOut;

  std::optional<AttentionMatch> around(const Step& softmax) const {
    const int p = softmax.outputs[0];
    const Shape& scores = program.shape(p);
    if (scores.ndim() < 2 || scores.ndim() > 4 || scores.count() == 0 || uses.escapes(p) ||
        scores.axis(match<schema::Softmax>(&softmax)->axis) != scores.ndim() - 1) {
      return std::nullopt;
    }
    const std::optional<Masking> masking = Masking::before(*this, softmax.inputs[0]);
    if (!masking) return std::nullopt;
    AttentionMatch found{*masking};
    int value = masking->scores;
    if (const Step* scaling = private_step<schema::MulScalar>(value)) {
      found.scale = match<schema::MulScalar>(scaling)->val;
      value = scaling->inputs[0];
    }
    const Step* product = private_step<schema::MatMul>(value);
    const Step* guard = guard_of(p);
    found.row_choice = row_choice_after(softmax);
    const int weights = guard ? guard->outputs[0] : found.row_choice ? found.row_choice->outputs[0] : p;
    found.zeroes_nan = guard;
    found.output = uses.readers(weights)[0];
    if (!is_product(product) || !is_product(found.output) || found.output->inputs[0] != weights ||
        found.output->inputs[1] == weights || found.output->stage != softmax.stage) {
      return std::nullopt;
    }
    found.q = product->inputs[0];
    found.keys = product->inputs[1];
    found.v = found.output->inputs[1];
    const auto fits = [&](int operand) {
      const Shape &shape = program.shape(operand), batch = scores.slice(0, scores.ndim() - 2);
      const Shape own_batch = shape.slice(0, shape.ndim() - 2);
      const bool has_one_head = !batch.empty() && own_batch == batch.with_dim(-1, 1);
      return shape.count() > 0 && (own_batch == batch || (has_one_head && operand != found.q));
    };
    if (program.shape(value) != scores || !fits(found.q) || !fits(found.keys) || !fits(found.v))
      return std::nullopt;
    if (uses.readers(weights).size() > 1)
      return match_gradient(p, found) ? std::optional(found) : std::nullopt;
    take_scaling(found.q, found);
    take_scaling(found.keys, found);
    return found;
  }

 private:
  // PyTorch's exporters guard against rows that are masked whole, with where(isnan(p), 0, p).
  const Step* guard_of(int p) const {
    const auto readers = uses.readers(p);
    if (readers.size() != 2 || !match<schema::IsNaN>(readers[0])) return nullptr;
    const Step* choice = next<schema::Select>(readers[0]);
    const bool guards = choice == readers[1] && number(choice->inputs[1]) == 0 && choice->inputs[2] == p &&
                        program.shape(choice->outputs[0]) == program.shape(p);
    return guards && uses.only_reader(choice->outputs[0]) ? choice : nullptr;
  }

  // ONNX's AttentionMatch finds those rows in the mask: where(is_masked_whole, 0, p).
  const Step* row_choice_after(const Step& softmax) const {
    const int p = softmax.outputs[0];
    const Step* choice = next<schema::Select>(&softmax);
    if (!choice || choice->inputs[2] != p || number(choice->inputs[1]) != 0) return nullptr;
    const Shape& condition = program.shape(choice->inputs[0]);
    const bool takes_rows = (condition.empty() || condition.dim(-1) == 1) &&
                            program.shape(choice->outputs[0]) == program.shape(p);
    return takes_rows && uses.only_reader(choice->outputs[0]) ? choice : nullptr;
  }

  // Exporters also scale the queries and the keys, each by the root.
  void take_scaling(int& operand, AttentionMatch& found) const {
    if (const Step* scaling = private_step<schema::MulScalar>(operand)) {
      operand = scaling->inputs[0];
      found.scale *= match<schema::MulScalar>(scaling)->val;
    }
  }

  static bool is_product(const Step* step) { return match<schema::MatMul>(step) && step->inputs[2] == none; }

  // A value as a transposition of a reshape, either of which may do nothing. Each pass has its own reshapes.
  struct Transposition {
    int source;
    Shape shape;
    IntList axes;

    bool operator==(const Transposition&) const = default;
  };
  Transposition as_transposition(int value) const {
    IntList axes = iota(program.shape(value).ndim());
    while (const auto* transposition = match<schema::Transpose>(uses.producer(value))) {
      for (int64_t& axis : axes) axis = program.shape(value).axis(transposition->axes[axis]);
      value = uses.producer(value)->inputs[0];
    }
    const Shape& shape = program.shape(value);
    while (match<schema::Reshape>(uses.producer(value))) value = uses.producer(value)->inputs[0];
    return {value, shape, axes};
  }

  bool is_transpose_of(int a, int b) const {
    auto swapped = as_transposition(b);
    IntList& axes = swapped.axes;
    std::swap(axes[axes.size() - 1], axes[axes.size() - 2]);
    return as_transposition(a) == swapped;
  }

  // With dp = dy v^T and ds = scale p (dp - sum(dp p)):  dv = p^T dy,  dq = ds k,  dk^T = q^T ds.
  bool match_gradient(int p, AttentionMatch& found) const {
    const auto readers = uses.readers(p);
    if (readers.size() != 4) return false;
    const Step *turned = readers[1], *weighted = readers[2], *gradient = readers[3];
    found.dv = next<schema::MatMul>(turned);
    if (!is_product(found.dv) || !is_transpose_of(found.dv->inputs[0], p) || !match<schema::Mul2>(weighted))
      return false;
    found.dy = found.dv->inputs[1];
    const int dp = weighted->inputs[0];
    const Step* spread = uses.producer(dp);
    if (!is_product(spread) || spread->inputs[0] != found.dy ||
        !is_transpose_of(spread->inputs[1], found.v) || uses.readers(dp).size() != 2 || uses.escapes(dp)) {
      return false;
    }
    const Step *total = next<schema::SumOver>(weighted), *difference = next<schema::Sub2>(total);
    if (!difference || difference->inputs[0] != dp || next<schema::Mul2>(difference) != gradient ||
        match<schema::SumOver>(total)->axes != IntList{program.shape(p).ndim() - 1}) {
      return false;
    }
    const Step* scaling = next<schema::MulScalar>(gradient);
    if ((scaling ? match<schema::MulScalar>(scaling)->val : 1) != found.scale) return false;
    const int ds = (scaling ? scaling : gradient)->outputs[0];
    if (uses.readers(ds).size() != 2 || uses.escapes(ds)) return false;
    found.dkeys = uses.readers(ds)[0];
    found.dq = uses.readers(ds)[1];
    return is_product(found.dkeys) && found.dkeys->inputs[1] == ds &&
           is_transpose_of(found.dkeys->inputs[0], found.q) && is_product(found.dq) &&
           found.dq->inputs[0] == ds && is_transpose_of(found.dq->inputs[1], found.keys) &&
           found.dq->stage == found.dv->stage &&
           program.shape(found.dy) == program.shape(found.output->outputs[0]);
  }
};

// A device's kernel takes the causal flag only by itself and on a square, and shares heads only in inference.
// Its exponential fuses a product with a difference, which goes wrong for huge scores. So each row of the
// mask is moved to a maximum of 0, which a softmax does not notice. A row that is all -inf becomes NaN. In
// one that is excluded whole, the mask replaces the scores.
void emit_device_operands(const AttentionMatcher& matcher, const Rewriter& rewriter, AttentionMatch& found) {
  constexpr double least_mask = -0x1p24;
  const auto heads = [&](int operand) {
    return found.dv ? rewriter.value(operand) : emit_shared_heads(matcher, rewriter, operand);
  };
  Value q = rewriter.value(found.q), mask = found.masking.emit_mask(rewriter);
  const Value keys = heads(found.keys);
  if (found.causal && (mask || q.dim(-2) != keys.dim(-1))) {
    accumulate(mask, rewriter.value(found.masking.causal_mask));
    found.causal = false;
  }
  if (mask) {
    const Value top = emit(schema::ExtremeOver{.axes = {mask.ndim() - 1}, .largest = true}, mask);
    q = select(top <= kernels::excluding_mask, 0, q);
    mask = at_least(mask - top, least_mask);
  }
  found.operands = {q, keys, heads(found.v), mask};
}

bool device_can_fuse(const Program& program, const AttentionMatch& found) {
  const DType dtype = permitted_dtype(*found.output);
  if (!has_device_kernel(program, *found.output, found.forward_op(), found.operands, dtype)) return false;
  if (!found.dv) return true;
  const Types results = found.forward_op()->infer(found.operands);
  const Value y = placeholder(results[0]);
  const Values inputs = found.gradient_inputs(y, placeholder(results[1]), y);
  return permitted_dtype(*found.dv) == dtype &&
         has_device_kernel(program, *found.dv, found.gradient_op(), inputs, dtype);
}

// False if the device has no kernel. What was emitted for it is then dead.
bool emit_forward(const Program& program, const AttentionMatcher& matcher, Rewriter& rewriter,
                  AttentionMatch& found) {
  found.causal = found.masking.causal_mask != none;
  if (program.device) {
    emit_device_operands(matcher, rewriter, found);
    if (!device_can_fuse(program, found)) return false;
  } else {
    found.operands = {rewriter.value(found.q), emit_shared_heads(matcher, rewriter, found.keys),
                      emit_shared_heads(matcher, rewriter, found.v), found.masking.emit_mask(rewriter)};
  }
  found.results = emit_all(found.forward_op(), found.operands);
  Value y = found.results[0];
  if (const Step* choice = found.row_choice)
    y = emit_all(choice->op, {rewriter.value(choice->inputs[0]), rewriter.value(choice->inputs[1]), y})[0];
  rewriter.replace(found.output->outputs[0], y);
  return true;
}

void emit_gradient(const Program& program, Rewriter& rewriter, const AttentionMatch& found) {
  const Value y = program.device ? found.results[0] : Value();
  const Values results =
      emit_all(found.gradient_op(), found.gradient_inputs(rewriter.value(found.dy), found.results[1], y));
  rewriter.replace(found.dq->outputs[0], results[0]);
  rewriter.replace(found.dkeys->outputs[0], results[1]);
  rewriter.replace(found.dv->outputs[0], results[2]);
}

}  // namespace

void fuse_attention(Program& program) {
  if (!has_step<schema::Softmax>(program)) return;
  const auto unrounded = program.device ? std::optional(without_half_roundings(program)) : std::nullopt;
  const AttentionMatcher matcher(unrounded ? *unrounded : program);
  std::unordered_map<int, std::shared_ptr<AttentionMatch>> ends;  // by their results
  for (const Step& step : matcher.program.steps) {
    const std::optional<AttentionMatch> found =
        match<schema::Softmax>(&step) ? matcher.around(step) : std::nullopt;
    if (!found || (program.device && permitted_dtype(*found->output) == DType::float32)) continue;
    const auto attention = std::make_shared<AttentionMatch>(*found);
    for (const Step* end : {found->output, found->dv, found->dq, found->dkeys}) {
      if (end) ends[end->outputs[0]] = attention;
    }
  }
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const auto end = ends.find(step.outputs[0]);
    if (end == ends.end()) {
      rewriter.keep(step);
      continue;
    }
    AttentionMatch& found = *end->second;
    rewriter.stand_in_for(step);
    if (end->first == found.output->outputs[0]) {
      if (!emit_forward(program, matcher, rewriter, found)) rewriter.keep(step);
    } else if (found.results.empty()) {
      rewriter.keep(step);
    } else if (end->first == found.dv->outputs[0]) {  // the first of the three
      emit_gradient(program, rewriter, found);
    }
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
