#pragma once

#include "core/context.hpp"
#include "core/random_stream.hpp"
#include "graph/cg_variable.hpp"
#include "graph/opaque_op.hpp"
#include "ops/base/accelerator.hpp"

namespace nbla {

class Function;
using FunctionPtr = std::shared_ptr<Function>;

namespace graph {

using namespace ops;

struct NodeOptions {
  ContextPtr context;
  // How many outputs the caller gets; by default, those that the op calls visible.
  int outputs = -1;
  // Arrays that the first outputs are to be written into. Entries may be null.
  std::vector<NdArrayPtr> targets = {};
  bool recompute = false;
  // Made by a gradient rule: it updates no state, and converts only the inputs that its op must have
  // converted.
  bool derived = false;
};

}  // namespace graph

// A node of a graph: an op, with the variables that it reads and writes.
class CgFunction : public std::enable_shared_from_this<CgFunction> {
 public:
  // Checks the inputs, and gives the new node's outputs. Optional inputs that are absent are null.
  static graph::Variables connect(ops::OpPtr op, const graph::Variables& inputs,
                                  const graph::NodeOptions& options);

  // A node that writes to existing variables, without becoming their parent. They take the shapes it gives.
  static CgFunctionPtr detached(ops::OpPtr op, const graph::Variables& inputs,
                                const graph::Variables& outputs, ContextPtr context);

  // Goes on with the random draws of another node of the same op. If that one wrote to the same output, this
  // also gets what it saved for the gradient, and the result is true.
  bool take_over(const CgFunction& earlier);

  CgFunction(ops::OpPtr op, graph::Variables inputs, const graph::NodeOptions& options);
  ~CgFunction();
  CgFunction(const CgFunction&) = delete;

  const ops::OpPtr& op() const { return op_; }
  const ContextPtr& context() const { return context_; }
  ops::Target target() const { return target_; }
  const graph::OpaqueOp* opaque() const;

  // These four are for C++ programs, and are defined with the rest of their API. What is made from a Function
  // is not a node yet: nbla::connect makes one like it.
  explicit CgFunction(const FunctionPtr& function);
  FunctionPtr function() const;
  std::vector<CgVariablePtr> inputs() const;  // those that are present
  std::vector<CgVariablePtr> outputs();

  // A random op's key is its last input, and is not among the visible ones.
  int input_count() const { return static_cast<int>(uses_.size()); }
  int visible_inputs() const { return input_count() - owns_key_; }
  const CgVariablePtr& connected_input(int index) const { return uses_[index].variable; }
  // Null if the input is absent or was made inactive.
  CgVariable* input(int index) const {
    return inactive_.empty() || !inactive_[index] ? uses_[index].variable.get() : nullptr;
  }
  void set_active_inputs(const ops::Flags& active);

  // The slots live as long as the node; the variables only while somebody holds them.
  int output_count() const { return outputs_.size(); }
  int visible_outputs() const { return visible_outputs_; }
  const VariablePtr& output_slot(int index) const { return outputs_[index].slot; }
  CgVariable* live_output(int index) const { return outputs_[index].variable; }
  CgVariablePtr output(int index);
  graph::OpaqueOp::Slots input_slots() const;
  graph::OpaqueOp::Slots output_slots() const;

  // Catches up with the inputs: their need_grad, rank and shapes, and the buffer that a reshape shares.
  void refresh();
  bool need_grad() const { return need_grad_; }
  int rank() const { return rank_; }
  // No two setups, of this node or another, have the same number.
  uint64_t setup_number() const { return setup_number_; }
  // Whether the output is the input's buffer, so that there is nothing to compute.
  bool is_alias() const { return !alias_.expired() && alias_.lock() == output_slot(0)->data(); }
  // Placeholders with the types that the node was set up for.
  const ops::Values& input_types() const { return input_types_; }
  const ops::Values& output_types() const { return output_types_; }

  // The dtype that an input is converted to, if any.
  std::optional<core::DType> input_dtype(int index) const;
  core::DType storage_dtype() const { return target_.half ? core::DType::float16 : core::DType::float32; }
  // Emits the op, and gives every output as it is to be stored.
  ops::Values evaluate(ops::Values inputs) const;
  // For a value-shaped op: runs it, and gives the outputs their shapes and values.
  void compute_shaped();
  ops::Updates updates() const { return derived_ ? ops::Updates{} : op_->updates(); }
  // Takes the next random key, if the op has any use for one.
  void draw();

  // Of each input: whether it needs a gradient and can get one.
  ops::Flags wanted_gradients() const;
  ops::Reads reads(const ops::Flags& wanted) const;

  // The write clock around the last forward pass that ran this node.
  core::Moment forward_began = 0, forward_ended = 0;
  // What it read of inputs that the pass overwrites before the gradient needs them, such as a carried state.
  // It is empty, or has an entry for each input, which is null for the others.
  std::vector<VariablePtr> kept_inputs;
  std::shared_ptr<void> plans;  // the planner's, for passes that start here
  std::shared_ptr<void> host_data;

 private:
  friend class CgVariable;

  struct Output {
    VariablePtr slot;
    CgVariable* variable = nullptr;
  };

  void check_inputs(const graph::Variables& inputs) const;
  bool shapes_changed() const;
  void setup();
  void set_output_shapes(const ops::Types& types);
  void share_input_buffer();
  void bind_targets(const std::vector<NdArrayPtr>& targets);

  ops::OpPtr op_;
  ContextPtr context_;
  ops::Target target_;
  std::vector<graph::Use> uses_;
  ops::Flags inactive_;
  core::SmallVector<Output, 1> outputs_;
  ops::Values input_types_, output_types_;
  uint64_t setup_number_ = 0;
  int visible_outputs_ = 0;
  int rank_ = 0;
  bool need_grad_ = false;
  bool derived_;
  bool owns_key_ = false;
  std::optional<core::RandomStream> own_stream_;
  std::weak_ptr<NdArray> alias_;  // the view of the input that a sharing reshape gave its output

  struct KnownReads {
    ops::Flags wanted;
    ops::Reads reads;
  };
  mutable std::optional<KnownReads> known_reads_;
};

}  // namespace nbla
