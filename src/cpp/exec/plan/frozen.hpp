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

class FrozenPlan {
 public:
  // The program has one stage. Its steady loads are weights, its other loads are inputs with slots from 0 to
  // `input_count`, and its writes are the results. A weight is fetched only if no plan holds what this one
  // derives from it, and is released as soon as that has been made.
  FrozenPlan(Program program, int input_count, const Options& options, const WeightSource& weights);

  bool reads_input(int slot) const { return input_buffers_[slot] != none; }
  // The elements are contiguous. They are read in place by the next run, so they must not lie in its memory.
  void set_input(int slot, const void* elements);
  const Shape& result_shape(int index) const { return results_[index].source.view.shape; }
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

 private:
  struct Result {
    Operand source;
    bool is_computed_in_place;  // and else it is copied from the source after the last call
  };

  void bind_constants();
  void bind_weights(std::vector<const Load*> loads, const WeightSource& weights);
  void add_results();

  Plan plan_;
  std::vector<char*> memory_;  // of each buffer
  std::vector<int> input_buffers_;
  std::vector<Result> results_;
  std::vector<std::shared_ptr<const Tensor>> weights_;
  std::vector<Storage> constants_;
  Usage usage_;
};

}  // namespace nbla::exec::plan
