#include "exec/plan/passes/passes.hpp"
#include "kernels/attention.hpp"
#include "schema/attention.hpp"
#include "schema/shape.hpp"
#include "schema/typed.hpp"

namespace nbla::exec::plan {
namespace {

// The same views as `value` is of a widened array, but of the float16 array itself. Null if it is none.
Value emit_unwidened(const Program& program, const Uses& uses, Rewriter& rewriter, int value) {
  const Step* const step = uses.producer(value);
  if (!step) return {};
  const auto* typed_cast = match<schema::TypedCast>(step);
  if (match<schema::Cast>(step) || (typed_cast && typed_cast->dtype == "float32")) {
    const int source = step->inputs[0];
    return program.types[source].dtype == DType::float16 ? rewriter.value(source) : Value();
  }
  if (!is_view(*step)) return {};
  const Value base = emit_unwidened(program, uses, rewriter, step->inputs[0]);
  const Value view = base ? rewriter.apply(step->op, {base})[0] : Value();
  return view && view.dtype() == DType::float16 ? view : Value();
}

}  // namespace

void read_float16_caches(Program& program) {
  if (!has_step<schema::Attention>(program)) return;
  constexpr int queries = 0, keys = 1, values = 2;
  const Uses uses(program);
  Rewriter rewriter(program);
  for (Step step : program.steps) {
    // More queries pack the keys and values anyway, and take far longer than widening does.
    if (match<schema::Attention>(&step) &&
        program.shape(step.inputs[queries]).dim(-2) <= kernels::most_unpacked_queries) {
      rewriter.stand_in_for(step);
      const Value k = emit_unwidened(program, uses, rewriter, step.inputs[keys]);
      const Value v = emit_unwidened(program, uses, rewriter, step.inputs[values]);
      if (k && v) {
        step.inputs[keys] = StepRecorder::id(k);
        step.inputs[values] = StepRecorder::id(v);
      }
    }
    rewriter.keep(std::move(step));
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
