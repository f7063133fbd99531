// Runs a graph node by node. It serves eager calls, hooks and graphs that run once, and is the reference for
// the planner.
#pragma once

#include <functional>

#include "exec/gradient_watch.hpp"
#include "exec/machine.hpp"

namespace nbla::exec {

struct Hooks {
  std::function<void(const CgFunctionPtr&)> before, after;  // called around each node
  GradientWatch watch = {};

  // Whether the pass must go node by node.
  explicit operator bool() const { return before || after; }
};

void interpret(const Schedule& schedule, const Hooks& hooks);

// One node, with whatever random key it holds. A repeat updates no state.
void interpret_forward(CgFunction& node, bool repeat = false);
void interpret_backward(const Schedule& schedule, int task);

// array += value, kept as `dtype`.
void add_to(NdArray& array, Tensor value, DType dtype);

// Computes again the values that a backward pass reads but that were cleared. Raises if what they were
// computed from has changed since.
void restore_cleared(const Schedule& backward);
// The same for a variable that the program is about to read. If that is impossible, it stays cleared.
void try_to_restore(const CgVariablePtr& variable);

}  // namespace nbla::exec
