// Runs a compiled model. The C API, the runner and Python all use this.
#pragma once

#include "exec/plan/frozen.hpp"
#include "exec/plan/plan_cache.hpp"
#include "runtime/compiled_model.hpp"

namespace nbla::model {

class Refusals;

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
  // From the first run on, an output that extends an input may have any strides, and grows in place when it
  // is handed back (runtime/state.hpp).
  void grow_state_in_place();
  // Gives away the results of the last run, and frees its other memory.
  std::vector<Tensor> take_results();

  // These three look only at the first segment, which is all of a model whose shapes follow from sizes alone.
  // Whether a run would find its plan made.
  bool has_plan_for(std::span<const View> inputs);
  // Makes the plan, or gives false if the model does not take these shapes.
  bool try_to_plan(std::span<const View> inputs);

  // In bytes. The sizes are planned for, if they were not yet.
  struct Memory {
    int64_t weights, working;
    bool is_whole;  // false if values decide the rest
  };
  Memory memory_for(const Sizes& sizes);

 private:
  class Instance;
  struct PreparedVariant;
  // The variant, the segment, the instruction set, and the shapes and numbers that enter the segment.
  using PlanKey = std::vector<int64_t>;
  struct HashOfPlanKey {
    size_t operator()(const PlanKey& key) const;
  };

  PreparedVariant& prepared(int variant);
  bool fits(std::span<const View> inputs);

  void make_key(int variant, int segment);
  Instance* find_instance(int variant, int segment);
  Instance* find_first_instance();
  Instance* instance_for(int variant, int segment, Refusals& refusals);
  Instance& first_instance();
  Instance& add_instance(std::unique_ptr<Instance> instance);

  const void* elements_of_input(int index, const View& given);
  void take_inputs(std::span<const View> inputs, const Instance& first);
  bool run_variant(int variant, Refusals& refusals);
  void run_plan(Instance& instance);
  void run_segment(Instance& instance);
  void check_results();

  const std::shared_ptr<const CompiledModel> model_;        // outlives the plans, whose weights it identifies
  std::vector<std::unique_ptr<PreparedVariant>> variants_;  // null until one is needed

  exec::plan::PlanCache<PlanKey, std::unique_ptr<Instance>, HashOfPlanKey> instances_;
  PlanKey key_;                        // of the last search
  std::vector<int64_t> weight_bytes_;  // of each segment that has been planned

  exec::plan::RunMemory memory_;
  // Asking for as much again finds the same pages in the allocator's cache, also when the sizes change.
  size_t last_arena_bytes_ = 0;
  std::vector<Storage> input_copies_ = std::vector<Storage>(graph().inputs.size());
  std::vector<const void*> input_elements_ = std::vector<const void*>(graph().inputs.size());
  // Of each input: whether it is state in some variant, and then what the run was given for it.
  std::vector<bool> is_extended_ = std::vector<bool>(graph().inputs.size());
  std::vector<Tensor> pasts_;    // empty unless state grows in place
  std::vector<Tensor> carried_;  // by slot; the first are the results
  std::vector<View> results_ = std::vector<View>(graph().outputs.size());
  Sizes sizes_;  // of the last run
  uint64_t runs_ = 0;
};

}  // namespace nbla::model
