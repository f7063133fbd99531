// The planner's program for a model at fixed sizes, for nbla/micro, which writes it as C.
#pragma once

#include "exec/plan/program.hpp"
#include "runtime/compiled_model.hpp"

namespace nbla::python {

// What a step does to one element, in the vocabulary of formulas/formula.hpp. Its operands are the first
// values.
struct ScalarFormula {
  std::vector<exec::plan::Step> steps;
  std::vector<int> results;
};

// Composites are expanded, normalisations are folded, and all that follows from the weights is a constant.
class FixedProgram {
 public:
  FixedProgram(const model::CompiledModel& model, const model::Sizes& sizes);

  exec::plan::Program program;
  std::vector<int> inputs, results;  // the values of the model's ports

  int value_count() const { return static_cast<int>(program.types.size()); }
  core::Shape shape_of(int value) const { return program.shape(value); }
  core::DType dtype_of(int value) const { return program.types[value].dtype; }
  bool is_constant(int value) const { return program.constants.contains(value); }
  bool is_view(int step) const { return exec::plan::is_view(program.steps[step]); }

  // The numbers of the steps in the order in which they run, with a list for each that the planner fuses.
  std::vector<std::vector<int>> fused_steps() const;

  // It has no results unless the step is elementwise or a recurrent layer. The operands of a cell are each
  // gate's share of the input, each gate's share of the state, the state, and an LSTM's memory.
  ScalarFormula formula(int step) const;

  // Where the result of a view lies, if its input lies in `layout`. False if the input must be copied first.
  bool apply_view(int step, core::Layout& layout) const;

  // Computes the `wanted` values, as contiguous tensors, from the constants and the `given` values.
  std::vector<core::Tensor> evaluate(const std::vector<int>& given, const std::vector<core::View>& arrays,
                                     const std::vector<int>& wanted) const;

 private:
  void lower(const model::CompiledModel& model, const model::Sizes& sizes);
  void compute_constants();
};

// Offsets for blocks that are each {bytes, first use, last use}.
std::vector<int64_t> arena_offsets(const std::vector<std::vector<int64_t>>& blocks, int64_t alignment);

}  // namespace nbla::python
