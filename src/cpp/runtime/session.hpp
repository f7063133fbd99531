// Runs a compiled model. The C API, the runner and Python all use this.
#pragma once

#include <list>

#include "exec/plan/frozen.hpp"
#include "runtime/compiled_model.hpp"

namespace nbla::model {

// For one thread at a time. Sessions of one model share its packed weights.
class Session {
 public:
  explicit Session(std::shared_ptr<const CompiledModel> model);
  // These take the arguments of ModelFile.
  Session(const std::string& path, const std::string& name);
  Session(const char* bytes, size_t size);
  ~Session();

  const std::shared_ptr<const CompiledModel>& model() const { return model_; }
  const ModelGraph& graph() const { return model_->graph(); }

  // The inputs may have any layout, and any dtype that holds their values. Their shapes decide the free
  // sizes. The results are contiguous, and last until the next run, to which they may be given.
  const std::vector<View>& run(std::span<const View> inputs);
  // Gives away the results of the last run, and frees its other memory.
  std::vector<Tensor> take_results();

  // Whether a run would find its plan made.
  bool has_plan_for(std::span<const View> inputs);
  // Makes the plan, or gives false if the model does not take these shapes.
  bool try_to_plan(std::span<const View> inputs);

  // In bytes. The sizes are planned for, if they were not yet.
  struct Memory {
    int64_t weights, working;
  };
  Memory memory_for(const Sizes& sizes);

 private:
  class Instance;

  bool fits(std::span<const View> inputs);
  Instance* find_instance(const Sizes& sizes);
  Instance& instance_for(const Sizes& sizes);
  Instance& add_instance(std::unique_ptr<Instance> instance);
  const void* elements_of_input(int index, const View& given);

  const std::shared_ptr<const CompiledModel> model_;  // outlives the plans, whose weights it identifies
  std::list<std::unique_ptr<Instance>> instances_;    // the last used comes first
  int64_t instance_bytes_ = 0;
  exec::plan::RunMemory memory_;
  std::vector<Storage> input_copies_ = std::vector<Storage>(graph().inputs.size());
  std::vector<Tensor> late_results_;  // of the last run, if its variant has late nodes
  std::vector<View> results_ = std::vector<View>(graph().outputs.size());
  Sizes sizes_;  // of the last run
  uint64_t runs_ = 0;
};

}  // namespace nbla::model
