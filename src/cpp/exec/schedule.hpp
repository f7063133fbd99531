// One call of forward or backward, worked out from the graph and its flags as they are now: which nodes run,
// in what order, and what may be dropped after each. The interpreter carries it out; the planner compiles it.
#pragma once

#include <span>

#include "graph/walk.hpp"

namespace nbla::exec {

using namespace graph;

// A variable's data or its gradient, by the variable's number in a schedule.
struct Place {
  int slot;
  bool grad = false;

  bool operator==(const Place&) const = default;
};

// Everything that decides what a schedule computes, as plain numbers. Two schedules with equal patterns do
// the same to their arrays, so one's plan is right for the other. That is all that keeps plans from going
// stale.
struct Pattern {
  static constexpr int none = -1;

  struct SlotUse {
    int slot = none;
    int grad_slot = none;     // backward: where an input's gradient goes, or an output's comes from
    bool overwrites = false;  // backward: this is the first contribution to an intermediate's gradient
    bool recompute = false;   // forward: an output that is not to be kept for the backward pass
    bool is_kept = false;     // forward: an input among the node's `kept_inputs`

    bool operator==(const SlotUse&) const = default;
  };
  struct Task {
    uint64_t setup_number;
    int first_operand;  // the inputs, then the outputs
    int end_of_drops = 0;
    bool is_alias = false;

    bool operator==(const Task&) const = default;
  };
  // Arrays that share a buffer have the same number.
  struct Buffers {
    int data = none, grad = none;

    bool operator==(const Buffers&) const = default;
  };

  bool backward = false;
  std::vector<Task> tasks;
  std::vector<SlotUse> operands;
  std::vector<Place> drops;
  std::vector<Place> saved;      // forward: what would be dropped too, if the backward pass did not read it
  std::vector<Buffers> buffers;  // of each slot
  int buffer_count = 0;
  bool has_windows = false;

  bool operator==(const Pattern&) const = default;
};

enum class Clearing { nothing, all_but_saved, all };

class Schedule {
 public:
  static Schedule forward(const Variables& roots, Clearing clearing);
  // The root's gradient is taken from `seed`.
  static Schedule backward(const CgVariablePtr& root, const VariablePtr& seed, bool clear);
  // One node, from the gradients that its outputs hold.
  static Schedule backward_alone(const CgFunctionPtr& node, const Flags& accumulate);

  const Pattern& pattern() const { return pattern_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  CgFunction& node(int task) const { return *nodes_[task]; }
  const Pattern::SlotUse& input(int task, int index) const {
    return pattern_.operands[pattern_.tasks[task].first_operand + index];
  }
  const Pattern::SlotUse& output(int task, int index) const {
    return input(task, node(task).input_count() + index);
  }
  Flags wanted(int task) const;
  std::span<const Place> drops_after(int task) const;

  Variable& slot(int number) const { return *slots_[number]; }
  int slot_count() const { return static_cast<int>(slots_.size()); }
  int number_of(const Variable& slot) const { return slot_numbers_.find(&slot); }
  const NdArrayPtr& array(Place place) const {
    return place.grad ? slot(place.slot).grad() : slot(place.slot).data();
  }
  int buffer_of(Place place) const {
    return place.grad ? pattern_.buffers[place.slot].grad : pattern_.buffers[place.slot].data;
  }

 private:
  class Lifetimes;

  int add_slot(const VariablePtr& slot);
  int add_grad_slot(const VariablePtr& slot);
  int add_buffer(const NdArray& array);
  void add_task(const CgFunctionPtr& node);
  void keep_overwritten_inputs();
  void drop_forward(const Variables& roots, const Walk& order, Clearing clearing);
  void drop_backward(const CgVariable& root);

  Pattern pattern_;
  std::vector<CgFunctionPtr> nodes_;
  std::vector<VariablePtr> slots_;
  PointerIndex slot_numbers_, buffer_numbers_;
};

}  // namespace nbla::exec
