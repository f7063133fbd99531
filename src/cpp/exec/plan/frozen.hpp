// A plan for a pure function: it reads no graph, holds its weights, and is given all its other memory.
#pragma once

#include "exec/plan/derived.hpp"
#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

// The weights of a program, by the slots of its steady loads.
struct WeightSource {
  // Adds bytes that stand for these very elements for as long as the plan lives.
  FunctionRef<void(int slot, Fingerprint&)> identify;
  FunctionRef<Tensor(int slot)> fetch;
};

// The memory of a run. Plans that take turns can share it, and it grows to what the largest needs.
struct RunMemory {
  Storage arena;
  std::vector<Tensor> results;  // contiguous; the next run overwrites those that nobody else holds
};

// Replaces a storage that is too small, or that somebody else holds. Its contents are not kept.
void reserve(Storage& storage, int64_t bytes);

// The steady loads of a plan, as it reads them.
struct FrozenWeights {
  std::vector<std::shared_ptr<const Tensor>> tensors;
  int64_t new_bytes = 0;  // of those that no other plan held

  int64_t bytes() const;  // Each tensor counts once.
};

// The calls of a program, which can run on any weights and in any memory.
class FrozenCalls {
 public:
  enum class Results { contiguous, dense };

  // The program has one stage. Its steady loads are weights, its other loads are inputs with slots from 0 to
  // `input_count`, and its writes are the results.
  FrozenCalls(Program program, int input_count, const Options& options, Results results);

  // A weight is fetched only if no plan holds what this one derives from it, and is released as soon as that
  // has been made.
  FrozenWeights fetch_weights(const WeightSource& source) const;
  // Calls with equal keys can run on the same weights, unless the keys are empty.
  std::string key_of_weights(FunctionRef<void(int slot, Fingerprint&)> identify) const;
  void set_weights(const FrozenWeights& weights);

  bool reads_input(int slot) const { return input_buffers_[slot] != none; }
  // The elements are dense in the order of their load. They are read in place by the next run, so they must
  // not lie in its memory.
  void set_input(int slot, const void* elements);

  const Shape& result_shape(int index) const { return results_[index].source.view.shape; }
  AxisOrder order_of_result(int index) const;
  int64_t arena_bytes() const { return plan_.arena_bytes; }
  int64_t own_bytes() const;  // of the calls and their constants

  // `target` gives the memory of each result, which is dense in its order. The caller has a KernelScope.
  void run(void* arena, FunctionRef<const View&(int result)> target);

 protected:
  struct Result {
    BufferView source;
    bool is_computed_in_place;  // and else it is copied from the source after the last call
  };

  std::vector<Result> results_;
  std::vector<Load> weight_loads_;  // the largest first
  std::vector<int> weight_buffers_;
  int64_t input_bytes_ = 0;

 private:
  void bind_constants();
  void add_results(Results results);

  Plan plan_;
  std::vector<char*> memory_;  // of each buffer
  std::vector<int> input_buffers_;
  std::vector<Storage> constants_;
};

// Calls with weights of their own, and contiguous results.
class FrozenPlan : private FrozenCalls {
 public:
  FrozenPlan(Program program, int input_count, const Options& options, const WeightSource& weights);

  using FrozenCalls::reads_input, FrozenCalls::result_shape, FrozenCalls::set_input;
  // Allocates nothing if `memory` has served this plan before.
  void run(RunMemory& memory);

  // In bytes.
  struct Usage {
    int64_t weights = 0;
    int64_t new_weights = 0;  // those that no other plan held when this one was made
    int64_t working = 0;      // the arena, the inputs and the results
    int64_t plan = 0;         // the calls and their constants
  };
  const Usage& usage() const { return usage_; }
  // Counts in what its steps hold.
  void add_usage(const Usage& more);

 private:
  FrozenWeights weights_;
  Usage usage_;
};

}  // namespace nbla::exec::plan
