#pragma once

#include "graph/variable.hpp"
#include "ops/base/op.hpp"

namespace nbla::graph {

// An op that the host program implements, such as a PythonFunction. It works on the variables themselves.
class OpaqueOp : public ops::Op {
 public:
  using Slots = std::vector<VariablePtr>;

  Kind kind() const final { return Kind::opaque; }
  ops::Types infer(const ops::Values&) const final { NBLA_FAIL("{} can only be a node of a graph", label()); }

  virtual int output_count() const = 0;
  // Gives the outputs their shapes.
  virtual void setup(const Slots& inputs, const Slots& outputs) const = 0;
  virtual void forward(const Slots& inputs, const Slots& outputs) const = 0;
  // Adds to the gradients that are wanted. Those that are not to accumulate have been zeroed.
  virtual void backward(const Slots& inputs, const Slots& outputs, const ops::Flags& wanted,
                        const ops::Flags& accumulate) const = 0;
};

}  // namespace nbla::graph
