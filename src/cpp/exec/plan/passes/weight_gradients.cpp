#include "exec/plan/passes/passes.hpp"
#include "ops/base/expressions.hpp"
#include "schema/arithmetic.hpp"
#include "schema/matmul.hpp"

namespace nbla::exec::plan {
namespace {

// rest + a[0] b[0] + a[1] b[1] + ... = rest + [a[0] a[1] ...] [b[0]; b[1]; ...]
struct SumOfProducts {
  Values a, b;
  Value rest;
  int64_t depth = 0;

  void add(const SumOfProducts& other) {
    a.append(other.a);
    b.append(other.b);
    depth += other.depth;
    if (other.rest) accumulate(rest, other.rest);
  }

  Value emit_sum() const {
    const Value product = emit(schema::MatMul{}, concatenate(a, 1), concatenate(b, 0));
    return rest ? rest + product : product;
  }
};

// A product this deep runs at full speed. Waiting for more would only keep operands in memory.
constexpr int64_t enough_depth = 512;

// Whether copying the operands costs less than another pass over the result.
bool is_thin_product(const Program& program, const Step& step) {
  if (!match<schema::MatMul>(&step) || step.inputs[2] != none) return false;
  const Shape &a = program.shape(step.inputs[0]), &b = program.shape(step.inputs[1]);
  return a.ndim() == 2 && b.ndim() == 2 && a[1] < enough_depth && a.count() + b.count() <= a[0] * b[1];
}

}  // namespace

void merge_weight_gradients(Program& program) {
  const Uses uses(program);
  const auto is_added_next = [&](int value) {
    const Step* reader = uses.only_reader(value);
    return match<schema::Add2>(reader) &&
           program.shape(reader->inputs[0]) == program.shape(reader->inputs[1]);
  };
  Rewriter rewriter(program);
  std::unordered_map<int, SumOfProducts> waiting;
  for (const Step& step : program.steps) {
    const int result = step.outputs[0];
    if (is_thin_product(program, step) && is_added_next(result)) {
      const Value a = rewriter.value(step.inputs[0]);
      waiting[result] = {{a}, {rewriter.value(step.inputs[1])}, {}, a.dim(1)};
      continue;
    }
    if (std::ranges::none_of(step.inputs, [&](int input) { return waiting.contains(input); })) {
      rewriter.keep(step);
      continue;
    }
    rewriter.stand_in_for(step);
    SumOfProducts sum;
    for (const int input : step.inputs) {
      auto part = waiting.extract(input);
      if (!part)
        sum.add({{}, {}, rewriter.value(input)});
      else if (sum.a.empty() && !sum.rest)
        sum = std::move(part.mapped());
      else
        sum.add(part.mapped());
    }
    if (sum.depth < enough_depth && is_added_next(result))
      waiting[result] = std::move(sum);
    else
      rewriter.replace(result, sum.emit_sum());
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
