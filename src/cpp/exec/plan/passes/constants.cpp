#include "exec/plan/passes/passes.hpp"
#include "schema/shape.hpp"

namespace nbla::exec::plan {

void fold_constants(Program& program) {
  // Larger results would stay in memory for as long as the plan does.
  constexpr int64_t most_elements = 1 << 14;
  Rewriter rewriter(program);
  std::unordered_map<uint64_t, int> scalars;  // by their bits
  for (const Step& step : program.steps) {
    if (const auto* scalar = match<schema::Scalar>(&step)) {
      const auto [known, is_new] = scalars.try_emplace(std::bit_cast<uint64_t>(scalar->val), step.outputs[0]);
      if (is_new) program.constants[step.outputs[0]] = Tensor::filled({}, DType::float32, scalar->val);
      rewriter.replace(step.outputs[0], known->second);
      continue;
    }
    const auto is_known = [&](int input) {
      return input == none || program.constants.contains(rewriter.current(input));
    };
    const auto is_small = [&](int output) { return program.shape(output).count() <= most_elements; };
    if (step.op->info().random || !std::ranges::all_of(step.inputs, is_known) ||
        !std::ranges::all_of(step.outputs, is_small)) {
      rewriter.keep(step);
      continue;
    }
    std::unordered_map<int, Tensor> inputs;
    for (const int input : step.inputs) {
      if (input != none) inputs[input] = program.constants.at(rewriter.current(input));
    }
    const std::vector<Tensor> results =
        evaluate({step}, std::move(inputs), {step.outputs.begin(), step.outputs.end()});
    for (int i = 0; i < step.outputs.size(); ++i) program.constants[step.outputs[i]] = results[i];
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
