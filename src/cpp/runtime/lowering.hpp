// Turns a segment of a model, at some sizes, into a program for the planner.
#pragma once

#include "exec/plan/derived.hpp"
#include "model/binding.hpp"
#include "runtime/compiled_model.hpp"
#include "runtime/state.hpp"

namespace nbla::model {

// An array or a ramp.
struct ConstantSource {
  const OpInfo* op;
  Arguments arguments;

  Tensor values(const CompiledModel& model) const;
  void identify(const CompiledModel& model, exec::plan::Fingerprint& fingerprint) const;
};

// The slots of the program's inputs are those of the model's inputs, then the values that enter the segment,
// then the keys. Its results are the values that leave.
class Lowering final : public Builder {
 public:
  // `carried` has the entering values, by their slots in the run.
  Lowering(const ModelGraph& graph, Binding& binding, const Segment& segment, const Sizes& sizes,
           std::span<const Tensor> carried = {}, std::span<const State> states = {});

  Values apply(const OpPtr& op, const Values& inputs) override;

  exec::plan::Program program;
  const int first_key_slot;
  std::vector<int64_t> seeds;           // of the keys
  std::vector<ConstantSource> weights;  // by slot

 private:
  Value load(const TensorType& type, int slot, bool steady);
  Value source(const OpInfo& op, const Arguments& arguments);
  void arrange(const State& state);

  const ModelGraph& graph_;
  exec::plan::StepRecorder recorder_{program, program.steps};
  Values inputs_;
};

}  // namespace nbla::model
