// Turns a variant of a model, at some sizes, into a program for the planner.
#pragma once

#include "exec/plan/derived.hpp"
#include "model/binding.hpp"
#include "runtime/compiled_model.hpp"

namespace nbla::model {

// An array or a ramp.
struct ConstantSource {
  const OpInfo* op;
  Arguments arguments;

  Tensor values(const CompiledModel& model) const;
  void identify(const CompiledModel& model, exec::plan::Fingerprint& fingerprint) const;
};

// Nodes whose shapes follow from values are left for later.
class Lowering final : public Builder {
 public:
  Lowering(const ModelGraph& graph, const Variant& variant, const Sizes& sizes);

  Values apply(const OpPtr& op, const Values& inputs) override;

  Binding binding;
  exec::plan::Program program;
  std::vector<int64_t> seeds;           // of the keys, whose slots follow those of the inputs
  std::vector<ConstantSource> weights;  // by slot
  std::vector<Operand> handed_over;     // the program's results
  bool has_late_nodes = false;

 private:
  Value load(const TensorType& type, bool steady);
  Value source(const OpInfo& op, const Arguments& arguments);
  void hand_over(Operand operand);

  const ModelGraph& graph_;
  exec::plan::StepRecorder recorder_{program, program.steps};
  Values inputs_;
};

}  // namespace nbla::model
