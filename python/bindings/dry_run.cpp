#include "dry_run.hpp"

#include <unordered_map>

#include "exec/machine.hpp"
#include "ops/base/wide.hpp"

namespace nbla::python {
namespace {

using namespace exec;

class DryMachine final : public Machine {
 public:
  double flops = 0;

  void run(const CgFunction& node) {
    if (node.opaque() || node.op()->kind() == Op::Kind::value_shaped) return;
    const Scope scope(*this);
    const Values outputs = evaluate_node(node, *this);
    for (int i = 0; i < node.output_count(); ++i) store({*node.output_slot(i)}, outputs[i]);
  }

  DType dtype_of(const Variable& slot) const {
    const auto found = stored_.find(&slot);
    return found == stored_.end() ? slot.data()->dtype() : found->second;
  }

  Values apply(const OpPtr& op, const Values& inputs) override {
    if (op->kind() == Op::Kind::composite) return static_cast<const CompositeOp&>(*op).expand(inputs);
    const Values outputs = placeholders(checked_infer(*op, inputs));
    if (op->kind() != Op::Kind::kernel) return outputs;
    Call call;
    for (const Value& input : inputs) {
      call.present.push_back(static_cast<bool>(input));
      call.in.push_back(input ? view_of(input) : View());
    }
    for (const Value& output : outputs) call.out.push_back(view_of(output));
    flops += static_cast<const KernelOp&>(*op).flops(call);
    return outputs;
  }

  Value load(ArrayOf array, std::optional<DType> dtype) override {
    return placeholder({array.slot.shape(), dtype.value_or(dtype_of(array.slot))});
  }
  DType wide_or_float32(ArrayOf array) override {
    return is_wide(dtype_of(array.slot)) ? dtype_of(array.slot) : DType::float32;
  }
  void store(ArrayOf array, const Value& value) override { stored_[&array.slot] = value.dtype(); }
  void add(ArrayOf array, const Value&, DType dtype) override { stored_[&array.slot] = dtype; }
  void zero(ArrayOf) override {}

 private:
  static View view_of(const Value& value) { return {Layout::dense(value.shape()), value.dtype(), nullptr}; }

  std::unordered_map<const Variable*, DType> stored_;
};

bool lacks_values(const CgVariable& variable) {
  return variable.variable()->data()->buffer()->holds_nothing();
}

}  // namespace

DType coming_dtype(const CgVariablePtr& variable) {
  DryMachine machine;
  if (variable->parent() && lacks_values(*variable)) {
    // An input that is converted has no say in the result's dtype.
    const Walk order = walk({variable}, [](const CgFunction& node, int i) {
      return node.input(i) && !node.input_dtype(i) && lacks_values(*node.input(i));
    });
    for (const CgFunctionPtr& node : order.nodes) machine.run(*node);
  }
  return machine.dtype_of(*variable->variable());
}

double forward_flops(const CgFunction& node) {
  DryMachine machine;
  machine.run(node);
  return machine.flops;
}

}  // namespace nbla::python
