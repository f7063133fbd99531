#include "exec/plan/passes/half_roundings.hpp"

#include <unordered_set>

#include "exec/plan/passes/products.hpp"
#include "schema/activation.hpp"
#include "schema/arithmetic.hpp"
#include "schema/shape.hpp"

namespace nbla::exec::plan {
namespace {

using CastSteps = std::unordered_set<const Step*>;

bool casts(const Program& program, const Step& step, DType from, DType to) {
  return match<schema::Cast>(&step) && program.types[step.inputs[0]].dtype == from &&
         program.types[step.outputs[0]].dtype == to;
}

bool is_half_cast(const Program& program, const Step& step) {
  return narrows_to_half(program, step) || widens_from_half(program, step);
}

// Views between the two casts of a rounding then show float32.
void leave_out(Program& program, const CastSteps& left_out) {
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    if (left_out.contains(&step)) {
      rewriter.replace(step.outputs[0], step.inputs[0]);
      continue;
    }
    if (is_view(step))
      program.types[step.outputs[0]].dtype = program.types[rewriter.current(step.inputs[0])].dtype;
    rewriter.keep(step);
  }
  rewriter.finish();
}

// A product's result goes on alone through views and roundings, and through sums up to an activation.
void note_casts_after(const Step& product, const Program& program, const Uses& uses, CastSteps& left_out) {
  CastSteps passed;
  for (const Step* step = &product; (step = uses.only_reader(step->outputs[0]));) {
    if (may_be_epilogue(*step)) {
      left_out.merge(passed);
      if (!match<schema::Add2>(step)) return;
    } else if (is_half_cast(program, *step)) {
      passed.insert(step);
    } else if (!match<schema::Reshape>(step) && !match<schema::Transpose>(step)) {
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
  CastSteps left_out;
  for (const Step& step : program.steps) {
    if (step.half && is_half_cast(program, step)) left_out.insert(&step);
  }
  leave_out(program, left_out);
  return program;
}

bool may_be_epilogue(const Step& step) {
  return match<schema::Add2>(&step) || match<schema::ReLU>(&step) || match<schema::GELU>(&step);
}

void skip_half_roundings(Program& program) {
  if (!program.device) return;
  CastSteps left_out;
  const Uses uses(program);
  for (const Step& step : program.steps) {
    if (step.half && as_product(&step)) note_casts_after(step, program, uses, left_out);
  }
  if (!left_out.empty()) leave_out(program, left_out);
}

}  // namespace nbla::exec::plan
