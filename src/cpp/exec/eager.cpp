#include "exec/eager.hpp"

#include "core/copy.hpp"
#include "core/host.hpp"

namespace nbla::exec {
namespace {

struct EagerValue : ValueNode {
  explicit EagerValue(Tensor elements)
      : ValueNode{{elements.shape, elements.dtype}}, tensor(std::move(elements)) {}

  Tensor tensor;
};

Value run_view(const ViewOp& op, const Values& inputs) {
  const Shape shape = std::move(checked_infer(op, inputs)[0].shape);
  const Tensor& x = to_tensor(inputs[0]);
  if (auto layout = op.view(x, shape)) return to_value(x.with(std::move(*layout)));
  const Tensor dense = x.contiguous();
  return to_value(dense.with(*op.view(dense, shape)));
}

Values call_kernel(const KernelOp& op, const Values& inputs, const Types& types, Device* device) {
  SmallVector<const Layout*, 4> layouts;
  for (const Value& input : inputs) layouts.push_back(input ? &to_tensor(input) : nullptr);
  Arrangement arrangement(std::move(layouts), types);
  op.arrange(arrangement);

  Call call;
  Values outputs;
  bool empty = true;
  for (int i = 0; i < types.size(); ++i) {
    outputs.push_back(to_value(Tensor::empty(arrangement.output(i), types[i].dtype, device)));
    call.out.push_back(to_tensor(outputs.back()));
    empty &= types[i].shape.count() == 0;
  }
  if (empty) return outputs;

  SmallVector<Storage, 4> temporaries;
  for (int i = 0; i < inputs.size(); ++i) {
    call.present.push_back(static_cast<bool>(inputs[i]));
    View& view = inputs[i] ? call.in.emplace_back(to_tensor(inputs[i])) : call.in.emplace_back();
    if (auto layout = arrangement.conversion(i)) {
      Tensor converted = Tensor::empty(std::move(*layout), view.dtype, device);
      copy(view, converted);
      view = converted;
      temporaries.push_back(std::move(converted.storage));
    }
  }
  if (const int64_t bytes = op.workspace(call))
    call.workspace = temporaries.emplace_back(bytes, device).memory();
  const KernelScope kernels(call.elements(), KernelScope::may_stop_it);
  op.run(call);
  return outputs;
}

Values run_kernel(const OpPtr& op, const Values& inputs, Target target) {
  const Types types = checked_infer(*op, inputs);
  const OpPtr on_device = target.device ? device_kernel(op, inputs, target) : nullptr;
  const auto& kernel = static_cast<const KernelOp&>(on_device ? *on_device : *op);
  Device* const device = on_device ? target.device : nullptr;
  const auto is_there = [&](const Value& input) { return !input || to_tensor(input).device == device; };
  if (std::ranges::all_of(inputs, is_there)) return call_kernel(kernel, inputs, types, device);
  Values moved;
  for (const Value& input : inputs) moved.push_back(input ? to_value(to_tensor(input).on(device)) : input);
  return call_kernel(kernel, moved, types, device);
}

}  // namespace

Value to_value(Tensor tensor) { return Value(std::make_shared<EagerValue>(std::move(tensor))); }

const Tensor& to_tensor(const Value& value) { return static_cast<const EagerValue*>(value.node())->tensor; }

Values run_now(const OpPtr& op, const Values& inputs, Target target) {
  switch (op->kind()) {
    case Op::Kind::composite: return static_cast<const CompositeOp&>(*op).expand(inputs);
    case Op::Kind::view: return {run_view(static_cast<const ViewOp&>(*op), inputs)};
    case Op::Kind::kernel: return run_kernel(op, inputs, target);
    default: NBLA_FAIL("{} can only be a node of a graph", op->label());
  }
}

}  // namespace nbla::exec
