#include "exec/interpreter.hpp"

#include "core/host.hpp"
#include "exec/eager.hpp"
#include "exec/node_error.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/wide.hpp"

namespace nbla::exec {
namespace {

class Interpreter final : public Machine {
 public:
  explicit Interpreter(const CgFunction& node) : target_(node.target()) {}

  Values apply(const OpPtr& op, const Values& inputs) override { return run_now(op, inputs, target_); }
  bool eager() const override { return true; }

  Value load(ArrayOf array, std::optional<DType> dtype) override {
    const NdArrayPtr held = array.get();
    return to_value(held->read(dtype.value_or(held->dtype()), target_.device));
  }
  DType wide_or_float32(ArrayOf array) override {
    return is_wide(array.get()->dtype()) ? array.get()->dtype() : DType::float32;
  }
  void store(ArrayOf array, const Value& value) override { array.get()->assign(to_tensor(value)); }
  void add(ArrayOf array, const Value& value, DType dtype) override {
    add_to(*NdArrayPtr(array.get()), to_tensor(value), dtype);
  }
  void zero(ArrayOf array) override { array.get()->zero(); }

 private:
  Target target_;
  const Scope scope_{*this};
};

// A host's op may bind a new array where it should have written to the old one. Moving the values over
// keeps what the schedule knows about shared buffers true.
class BindingGuard {
 public:
  void watch(const VariablePtr& slot, bool grad) {
    watched_.push_back({slot, grad, ArrayOf{*slot, grad}.get()});
  }

  void undo_rebinding() const {
    for (const auto& [slot, grad, original] : watched_) {
      const NdArrayPtr present = ArrayOf{*slot, grad}.get();
      if (present == original || present->shape() != original->shape()) continue;
      original->assign(present->read());
      grad ? slot->set_grad(original) : slot->set_data(original);
    }
  }

 private:
  struct Binding {
    VariablePtr slot;
    bool grad;
    NdArrayPtr original;
  };
  std::vector<Binding> watched_;
};

void forward_opaque(const CgFunction& node) {
  BindingGuard guard;
  for (const VariablePtr& output : node.output_slots()) {
    if (output->data()->buffer()->cleared()) output->data()->fill(0);
    guard.watch(output, false);
  }
  node.opaque()->forward(node.input_slots(), node.output_slots());
  guard.undo_rebinding();
}

void backward_opaque(const Schedule& schedule, int task) {
  const CgFunction& node = schedule.node(task);
  const OpaqueOp::Slots inputs = node.input_slots();
  BindingGuard guard;
  Flags accumulate;
  for (int i = 0; i < node.input_count(); ++i) {
    const Pattern::SlotUse& input = schedule.input(task, i);
    accumulate.push_back(!input.overwrites);
    if (input.grad_slot == Pattern::none) continue;
    if (input.overwrites || inputs[i]->grad()->buffer()->cleared()) inputs[i]->grad()->zero();
    guard.watch(inputs[i], true);
  }
  // Stand-ins, since the root's gradient is the seed, and that of an unused output is zero.
  OpaqueOp::Slots outputs;
  for (int i = 0; i < node.output_count(); ++i) {
    outputs.push_back(std::make_shared<Variable>(node.output_slot(i)->data()));
    const int source = schedule.output(task, i).grad_slot;
    source == Pattern::none ? outputs[i]->grad()->zero() : outputs[i]->set_grad(schedule.slot(source).grad());
  }
  node.opaque()->backward(inputs, outputs, schedule.wanted(task), accumulate);
  guard.undo_rebinding();
}

bool is_cleared(const Variable& slot) { return slot.data()->buffer()->cleared(); }

// Whether an input still holds what its node read. A leaf may have been assigned to later in the same pass.
bool is_unchanged(const CgFunction& node, const CgVariable& input) {
  const SyncedArray& buffer = *input.variable()->data()->buffer();
  const CgVariable* source = &input;
  while (source->parent() && source->parent()->is_alias()) source = source->parent()->input(0);
  return !buffer.cleared() && !buffer.exposed_to_writes() &&
         buffer.written_at() <= (source->parent() ? node.forward_ended : node.forward_began);
}

bool can_compute_again(const CgFunction& node) {
  if (node.op()->kind() == Op::Kind::opaque || node.op()->kind() == Op::Kind::value_shaped) return false;
  for (int i = 0; i < node.input_count(); ++i) {
    const CgVariable* x = node.input(i);
    if (x && !(is_unchanged(node, *x) && x->shape() == node.input_types()[i].shape())) return false;
  }
  return true;
}

void compute_again(const CgFunction& node) {
  Interpreter machine(node);
  const Values outputs = evaluate_node(node, machine);
  for (int i = 0; i < node.output_count(); ++i) {
    if (is_cleared(*node.output_slot(i)))
      node.output_slot(i)->data()->buffer()->restore(to_tensor(outputs[i]));
  }
}

// Computes cleared values from those that are left. Gives the node at which that proved impossible, or null.
CgFunctionPtr restore(const Variables& cleared) {
  const Walk order = walk(cleared, [](const CgFunction& node, int i) {
    return node.input(i) && is_cleared(*node.input(i)->variable());
  });
  for (const CgFunctionPtr& node : order.nodes) {
    if (node->is_alias()) continue;
    if (!can_compute_again(*node)) return node;
    compute_again(*node);
  }
  return nullptr;
}

void blaming_function(CgFunction& node, FunctionRef<void()> body) {
  blaming_node(node, [&] { blaming(node.op()->info().function_name, body); });
}

}  // namespace

void add_to(NdArray& array, Tensor value, DType dtype) {
  if (array.buffer()->holds_nothing()) return array.assign(value.as(dtype));
  EagerBuilder builder({as_accelerator(value.device)});
  const Builder::Scope scope(builder);
  const Value held = to_value(array.read(DType::float32, value.device));
  array.assign(to_tensor(held + to_value(value.as(DType::float32))).as(dtype));
}

void interpret_forward(CgFunction& node, bool repeat) {
  if (node.opaque()) return forward_opaque(node);
  blaming_function(node, [&] {
    if (node.op()->kind() == Op::Kind::value_shaped) return node.compute_shaped();
    Interpreter machine(node);
    forward_node(node, machine, repeat);
  });
}

void interpret_backward(const Schedule& schedule, int task) {
  check_shapes(schedule, task);  // a hook or a host's op may have changed one
  if (schedule.node(task).opaque()) return backward_opaque(schedule, task);
  Interpreter machine(schedule.node(task));
  blaming_function(schedule.node(task), [&] { backward_task(schedule, task, machine); });
}

void interpret(const Schedule& schedule, const Hooks& hooks) {
  FinalGradients finals(schedule, hooks.watch);
  finals.announce_before(0);
  for (int task = 0; task < schedule.size(); ++task) {
    CgFunction& node = schedule.node(task);
    check_interrupt();
    if (hooks.before) hooks.before(node.shared_from_this());
    if (schedule.pattern().backward) {
      interpret_backward(schedule, task);
    } else {
      blaming_node(node, [&] { node.refresh(); });  // a hook or an earlier node may have changed a shape
      interpret_forward(node);
    }
    if (hooks.after) hooks.after(node.shared_from_this());
    for (const Place place : schedule.drops_after(task)) schedule.array(place)->clear();
    finals.announce_before(task + 1);
  }
}

void restore_cleared(const Schedule& backward) {
  Variables missing;
  for (int task = 0; task < backward.size(); ++task) {
    CgFunction& node = backward.node(task);
    const Reads reads = node.reads(backward.wanted(task));
    for (int i = 0; i < node.input_count(); ++i) {
      if (reads.has_input(i) && node.input(i) && is_cleared(*node.input(i)->variable()))
        missing.push_back(node.connected_input(i));
    }
    for (int i = 0; i < node.output_count(); ++i) {
      if (reads.has_output(i) && is_cleared(*node.output_slot(i))) missing.push_back(node.output(i));
    }
  }
  if (missing.empty()) return;
  const CgFunctionPtr obstacle = restore(missing);
  NBLA_REQUIRE(
      !obstacle,
      "backward needs the result of {}, which was cleared and cannot be computed again as it was. Run "
      "forward first, with clear_no_need_grad=True rather than clear_buffer=True.",
      obstacle->op()->label());
}

void try_to_restore(const CgVariablePtr& variable) {
  if (variable->parent() && is_cleared(*variable->variable())) restore({variable});
}

}  // namespace nbla::exec
