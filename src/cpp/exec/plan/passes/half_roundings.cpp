#include "exec/plan/passes/half_roundings.hpp"

#include "exec/plan/passes/products.hpp"
#include "schema/activation.hpp"
#include "schema/arithmetic.hpp"
#include "schema/shape.hpp"

namespace nbla::exec::plan {
namespace {

// By the result of each cast back that is left out: the value before it was rounded.
using Unrounded = std::unordered_map<int, int>;

bool casts(const Program& program, const Step& step, DType from, DType to) {
  return match<schema::Cast>(&step) && program.types[step.inputs[0]].dtype == from &&
         program.types[step.outputs[0]].dtype == to;
}

void leave_out(Program& program, const Unrounded& unrounded) {
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const auto found = unrounded.find(step.outputs[0]);
    found == unrounded.end() ? rewriter.keep(step) : rewriter.replace(found->first, found->second);
  }
  rewriter.finish();
}

// A product's result goes on alone through views and roundings, and through sums up to an activation.
void note_roundings_after(const Step& product, const Program& program, const Uses& uses,
                          Unrounded& unrounded) {
  Unrounded passed;
  for (int value = product.outputs[0]; const Step* next = uses.only_reader(value); value = next->outputs[0]) {
    if (may_be_epilogue(*next)) {
      unrounded.merge(passed);
      if (!match<schema::Add2>(next)) return;
    } else if (narrows_to_half(program, *next)) {
      next = uses.only_reader(next->outputs[0]);
      if (!next || !widens_from_half(program, *next)) return;
      passed[next->outputs[0]] = value;
    } else if (!match<schema::Reshape>(next) && !match<schema::Transpose>(next)) {
      return;
    }
  }
}

}  // namespace

bool narrows_to_half(const Program& program, const Step& step) {
  return casts(program, step, DType::float32, DType::float16);
}

bool widens_from_half(const Program& program, const Step& step) {
  return casts(program, step, DType::float16, DType::float32);
}

Program without_half_roundings(Program program) {
  Unrounded unrounded;
  const Uses uses(program);
  for (const Step& step : program.steps) {
    if (!widens_from_half(program, step)) continue;
    const Step* const rounding = uses.producer(step.inputs[0]);
    if (rounding && rounding->half && narrows_to_half(program, *rounding))
      unrounded[step.outputs[0]] = rounding->inputs[0];
  }
  leave_out(program, unrounded);
  remove_dead_code(program);
  return program;
}

bool may_be_epilogue(const Step& step) {
  return match<schema::Add2>(&step) || match<schema::ReLU>(&step) || match<schema::GELU>(&step);
}

void skip_half_roundings(Program& program) {
  if (!program.device) return;
  Unrounded unrounded;
  const Uses uses(program);
  for (const Step& step : program.steps) {
    if (step.half && as_product(&step)) note_roundings_after(step, program, uses, unrounded);
  }
  if (!unrounded.empty()) leave_out(program, unrounded);
}

}  // namespace nbla::exec::plan
