// A plan for a pure function: it reads no graph, owns its weights, and allocates nothing when it runs.
#pragma once

#include <map>

#include "core/function_ref.hpp"
#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

// The weights of several plans, with one copy of those that are equal.
class WeightPool {
 public:
  // The same elements, dense in `order`, in memory that the pool knows.
  Tensor share(const Tensor& weights, const AxisOrder& order);
  void drop_unused();
  int64_t bytes() const;

 private:
  std::map<std::string_view, Storage> by_elements_;  // ordered, since most comparisons end at the first bytes
};

class FrozenPlan {
 public:
  // The program has one stage. Its steady loads are weights, which `fetch` gives by their slot, once each.
  // Each is let go as soon as all that is derived from it has been made. The other loads are inputs, with
  // slots from 0 to `input_count`, and the writes are the results.
  FrozenPlan(Program program, int input_count, const Options& options, FunctionRef<Tensor(int slot)> fetch,
             WeightPool& pool);

  // To be filled before a run. It is null if nothing reads it.
  const Tensor& input(int slot) const { return inputs_[slot]; }
  // Contiguous, and overwritten by each run.
  const Tensor& result(int index) const { return results_[index].tensor; }

  int64_t arena_bytes() const { return plan_.arena_bytes; }
  // Of the inputs and results.
  int64_t own_bytes() const { return own_bytes_; }

  void run(char* arena);

 private:
  struct Result {
    Tensor tensor;
    std::optional<View> copied_from;
  };

  Tensor allocate(Layout layout, DType dtype);
  void bind(int buffer, const Tensor& tensor);
  void bind_weights(std::vector<Load> loads, FunctionRef<Tensor(int)> fetch, WeightPool& pool);
  void bind_result(const Operand& port);

  Plan plan_;
  std::vector<Storage> held_;  // of each buffer outside the arena
  std::vector<char*> memory_;  // of each buffer
  std::vector<Tensor> inputs_;
  std::vector<Result> results_;
  int64_t own_bytes_ = 0;
};

}  // namespace nbla::exec::plan
