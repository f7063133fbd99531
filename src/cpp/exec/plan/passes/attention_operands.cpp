#include "exec/plan/passes/attention_operands.hpp"

#include <cmath>

#include "kernels/attention.hpp"
#include "ops/base/expressions.hpp"
#include "schema/arithmetic.hpp"
#include "schema/diagonal.hpp"
#include "schema/logic.hpp"
#include "schema/matmul.hpp"
#include "schema/shape.hpp"

namespace nbla::exec::plan {
namespace {

constexpr int most_masks = 3, most_views = 8;

// The number that all of a value's elements are known to be.
std::optional<double> filler(const SpelledOut& reading, int value) {
  const Step* step = reading.uses.producer(value);
  return reading.number(match<schema::Broadcast>(step) ? step->inputs[0] : value);
}

// Whether the value is triu(-inf), above the diagonal that ends in the last query and the last key.
bool is_causal_mask(const SpelledOut& reading, int value, const Shape& scores) {
  const Shape matrix{scores.dim(-2), scores.dim(-1)}, &shape = reading.program.shape(value);
  if (shape.ndim() < 2 || shape != Shape(shape.ndim() - 2, 1) + matrix) return false;
  const Step* step = reading.uses.producer(value);
  if (match<schema::Reshape>(step)) step = reading.uses.producer(step->inputs[0]);
  if (!match<schema::Select>(step)) return false;
  const auto* band = match<schema::Band>(reading.uses.producer(step->inputs[0]));
  return band && Shape(band->shape) == matrix && band->lowest == matrix[1] - matrix[0] + 1 &&
         band->highest >= matrix[1] - 1 && filler(reading, step->inputs[1]) == -INFINITY &&
         filler(reading, step->inputs[2]) == 0;
}

bool comes_from_product(const SpelledOut& reading, int value, int masks_left);

// The step that makes the value by masking scores, if there is one.
std::optional<Masking::Part> last_part(const SpelledOut& reading, int value, int masks_left) {
  if (masks_left == 0) return std::nullopt;
  const Step *sum = reading.private_step<schema::Add2>(value),
             *choice = reading.private_step<schema::Select>(value);
  for (const int side : {0, 1}) {
    if (sum && comes_from_product(reading, sum->inputs[side], masks_left - 1))
      return Masking::Part{sum, side};
    if (choice && filler(reading, choice->inputs[2 - side]).value_or(0) <= kernels::excluding_mask &&
        comes_from_product(reading, choice->inputs[1 + side], masks_left - 1)) {
      return Masking::Part{choice, 1 + side};
    }
  }
  return std::nullopt;
}

bool comes_from_product(const SpelledOut& reading, int value, int masks_left) {
  const Step* scaling = reading.private_step<schema::MulScalar>(value);
  return reading.private_step<schema::MatMul>(scaling ? scaling->inputs[0] : value) ||
         last_part(reading, value, masks_left);
}

// Along `axis`, a value has runs of `copies` equal slices.
struct Repetition {
  int axis;
  int64_t copies;
};

// Exporters unsqueeze, expand and reshape. Further reshapes and transpositions may follow.
std::optional<Repetition> repetition_in(const SpelledOut& reading, int value, int views_left) {
  const Step* step = reading.uses.producer(value);
  if (!step || !is_view(*step) || views_left == 0) return std::nullopt;
  const Shape &from = reading.program.shape(step->inputs[0]), &to = reading.program.shape(value);
  if (match<schema::Broadcast>(step)) {
    for (int axis = 0; axis < to.ndim(); ++axis) {
      if (to[axis] > 1 && from == to.with_dim(axis, 1)) return Repetition{axis, to[axis]};
    }
    return std::nullopt;
  }
  const std::optional<Repetition> inner = repetition_in(reading, step->inputs[0], views_left - 1);
  const auto* transposition = match<schema::Transpose>(step);
  for (int axis = 0; inner && axis < to.ndim(); ++axis) {
    const bool takes_over = transposition ? from.axis(transposition->axes[axis]) == inner->axis
                                          : match<schema::Reshape>(step) && to[axis] % inner->copies == 0 &&
                                                to.count(0, axis + 1) == from.count(0, inner->axis + 1);
    if (takes_over) return Repetition{axis, inner->copies};
  }
  return std::nullopt;
}

// The same views, without the broadcast.
Value emit_one_copy(const SpelledOut& reading, const Rewriter& rewriter, int value) {
  const Step* step = reading.uses.producer(value);
  if (match<schema::Broadcast>(step)) return rewriter.value(step->inputs[0]);
  const Value inner = emit_one_copy(reading, rewriter, step->inputs[0]);
  if (match<schema::Transpose>(step)) return emit_all(step->op, {inner})[0];
  const auto [axis, copies] = *repetition_in(reading, value, most_views);
  const Shape shape = reading.program.shape(value);
  return reshape(inner, shape.with_dim(axis, shape[axis] / copies));
}

}  // namespace

std::optional<Masking> Masking::before(const SpelledOut& reading, int masked_scores) {
  const Shape& shape = reading.program.shape(masked_scores);
  Masking found{masked_scores};
  bool is_selected_later = false;  // which would replace a causal mask's infinities
  for (int masks_left = most_masks; const auto part = last_part(reading, found.scores, masks_left);
       --masks_left) {
    const bool adds = match<schema::Add2>(part->step);
    const int mask = part->step->inputs[adds ? 1 - part->scores_input : 0];
    const Shape& given = reading.program.shape(mask);
    if (given.empty() || given.dim(-1) != shape.dim(-1)) return std::nullopt;  // Rows are read as they are.
    if (adds && !is_selected_later && is_causal_mask(reading, mask, shape))
      found.causal_mask = mask;
    else
      found.parts.push_back(*part);
    is_selected_later |= !adds;
    found.scores = part->step->inputs[part->scores_input];
  }
  return found;
}

Value Masking::emit_mask(const Rewriter& rewriter) const {
  Value mask;
  for (int i = parts.size() - 1; i >= 0; --i) {
    const auto [step, scores_input] = parts[i];
    if (match<schema::Add2>(step)) {
      accumulate(mask, rewriter.value(step->inputs[1 - scores_input]));
      continue;
    }
    Values operands;
    for (const int input : step->inputs) operands.push_back(rewriter.value(input));
    operands[scores_input] = mask ? mask : Value(0);
    mask = emit_all(step->op, operands)[0];
  }
  return mask;
}

Value emit_shared_heads(const SpelledOut& reading, const Rewriter& rewriter, int operand) {
  const std::optional<Repetition> repetition = repetition_in(reading, operand, most_views);
  const bool repeats_heads = repetition && repetition->axis == reading.program.shape(operand).ndim() - 3;
  return repeats_heads ? emit_one_copy(reading, rewriter, operand) : rewriter.value(operand);
}

}  // namespace nbla::exec::plan
