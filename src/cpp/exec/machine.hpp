// What running a node means, written once. The interpreter is a machine that does it; the planner's tracer is
// one that writes it down.
#pragma once

#include "exec/schedule.hpp"

namespace nbla::exec {

// A variable's data or its gradient.
struct ArrayOf {
  Variable& slot;
  bool grad = false;

  const NdArrayPtr& get() const { return grad ? slot.grad() : slot.data(); }
};

class Machine : public Builder {
 public:
  // With no dtype, in the array's own.
  virtual Value load(ArrayOf array, std::optional<DType> dtype) = 0;
  // The array's own dtype if that is wide, and else float32.
  virtual DType wide_or_float32(ArrayOf array) = 0;
  virtual void store(ArrayOf array, const Value& value) = 0;
  // array += value, kept as `dtype`.
  virtual void add(ArrayOf array, const Value& value, DType dtype) = 0;
  virtual void zero(ArrayOf array) = 0;
};

// Gradient kernels trust the shapes that their node was set up for, so this must pass before `backward_task`.
void check_shapes(const Schedule& schedule, int task);

// Neither takes an opaque node, which works on the variables themselves.
void forward_node(const CgFunction& node, Machine& machine, bool repeat = false);
void backward_task(const Schedule& schedule, int task, Machine& machine);

// The node's outputs from its inputs' present values, with no state updated.
Values evaluate_node(const CgFunction& node, Machine& machine);

}  // namespace nbla::exec
