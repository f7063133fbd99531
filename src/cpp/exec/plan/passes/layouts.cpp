#include "exec/plan/on_host.hpp"
#include "exec/plan/passes/passes.hpp"
#include "schema/shape.hpp"

namespace nbla::exec::plan {
namespace {

// Each kernel says which layouts it takes and gives, so channels-last spreads from convolutions through all
// that follows them. Views cost nothing; a copy is made only where a kernel or a view cannot do without.
class LayoutAssignment {
 public:
  LayoutAssignment(const Program& program, bool propagate, Plan& plan)
      : program_(program), propagate_(propagate), plan_(plan), operands_(program.types.size()) {}

  void run() {
    plan_.stages = program_.stages;
    plan_.device = program_.device;
    plan_.calls.reserve(program_.steps.size() - std::ranges::count_if(program_.steps, is_view));
    for (const auto& [value, constant] : program_.constants) {
      const Tensor tensor = constant.on(plan_.device);
      operands_[value] = {plan_.add_buffer(Buffer::Kind::constant, 0),
                          View(tensor, tensor.dtype, nullptr, plan_.device)};
      plan_.constants[operands_[value].buffer] = tensor;
    }
    auto step = program_.steps.begin();
    for (stage_ = 0; stage_ < std::ssize(program_.stages); ++stage_) {
      copies_.clear();
      for (const Load& load : program_.stages[stage_].loads) add_load(load);
      for (; step != program_.steps.end() && step->stage == stage_; ++step) {
        owner_ = step->owner;
        is_view(*step) ? add_view(*step) : add_kernel(*step);
      }
      for (const Write& write : program_.stages[stage_].writes) {
        if (write.value != none) add_result(write.value);
      }
    }
  }

 private:
  BufferView new_operand(Buffer::Kind kind, Layout layout, DType dtype) {
    const int64_t bytes = layout.shape.count() * size_of(dtype);
    return {plan_.add_buffer(kind, bytes), View(std::move(layout), dtype, nullptr, plan_.device)};
  }

  OpPtr kernel_for(const OpPtr& op, const Ids& inputs, bool half) const {
    if (!plan_.device) return op;
    Values types;
    for (const int input : inputs)
      types.push_back(input == none ? Value() : placeholder(program_.types[input]));
    const OpPtr kernel = device_kernel(op, types, {plan_.device, half});
    return kernel ? kernel : on_host(op);
  }

  void add_load(const Load& load) {
    AxisOrder order = load.order;
    if (load.like != none && operands_[load.like].buffer != none) {
      const std::optional<Layout> stored = operands_[load.like].view.reshaped(load.type.shape);
      if (stored) order = stored->order();
    }
    const Layout layout = Layout::dense(load.type.shape, order);
    plan_.ports[load.value] = operands_[load.value] =
        new_operand(Buffer::Kind::loaded, layout, load.type.dtype);
  }

  // An array takes a buffer over if the value is all of it.
  void add_result(int value) {
    if (plan_.ports.contains(value)) return;
    BufferView operand = operands_[value];
    if (plan_.buffers[operand.buffer].kind == Buffer::Kind::arena) {
      const bool whole =
          operand.view.is_dense() && program_.types[value].bytes() == plan_.buffers[operand.buffer].bytes;
      if (!whole) operand = converted(value, Layout::dense(operand.view.shape, operand.view.order()));
      plan_.buffers[operand.buffer].kind = Buffer::Kind::separate;
    }
    plan_.ports[value] = operand;
  }

  BufferView converted(int value, const Layout& layout) {
    auto& copies = copies_[value];
    for (const BufferView& copy : copies) {
      if (static_cast<const Layout&>(copy.view) == layout) return copy;
    }
    const BufferView& source = operands_[value];
    const BufferView target = new_operand(Buffer::Kind::arena, layout, source.view.dtype);
    const OpPtr copy = schema::Cast{.dtype = static_cast<int64_t>(source.view.dtype)}.make();
    add_call(kernel_for(copy, {value}, false), {source}, {target});
    return copies.emplace_back(target);
  }

  void add_view(const Step& step) {
    const auto& op = static_cast<const ViewOp&>(*step.op);
    const Shape& shape = program_.shape(step.outputs[0]);
    BufferView source = operands_[step.inputs[0]];
    std::optional<Layout> layout = op.view(source.view, shape);
    if (!layout) {
      source = converted(step.inputs[0], Layout::dense(source.view.shape));
      layout = op.view(source.view, shape);
    }
    operands_[step.outputs[0]] = {source.buffer, source.view.with(std::move(*layout))};
  }

  void add_kernel(const Step& step) {
    SmallVector<const Layout*, 4> layouts;
    for (const int input : step.inputs) layouts.push_back(input == none ? nullptr : &operands_[input].view);
    Types types;
    for (const int output : step.outputs) types.push_back(program_.types[output]);
    Arrangement arrangement(std::move(layouts), types);
    const OpPtr op = kernel_for(step.op, step.inputs, step.half);
    static_cast<const KernelOp&>(*op).arrange(arrangement);

    SmallVector<BufferView, 4> inputs, outputs;
    for (int i = 0; i < step.inputs.size(); ++i) {
      const std::optional<Layout> conversion = arrangement.conversion(i);
      if (conversion)
        inputs.push_back(converted(step.inputs[i], *conversion));
      else
        inputs.push_back(step.inputs[i] == none ? BufferView() : operands_[step.inputs[i]]);
    }
    for (int i = 0; i < types.size(); ++i) {
      outputs.push_back(operands_[step.outputs[i]] =
                            new_operand(Buffer::Kind::arena, arrangement.output(i), types[i].dtype));
    }
    add_call(op, inputs, outputs);
    for (const int output : step.outputs) {
      if (propagate_ || operands_[output].view.is_contiguous()) continue;
      operands_[output] = converted(output, Layout::dense(program_.shape(output)));
    }
  }

  void add_call(OpPtr op, const SmallVector<BufferView, 4>& inputs,
                const SmallVector<BufferView, 4>& outputs) {
    KernelCall& call = plan_.calls.emplace_back();
    call.op = std::move(op);
    call.stage = stage_;
    call.owner = owner_;
    for (const BufferView& input : inputs) {
      call.inputs.push_back(input.buffer);
      call.call.in.push_back(input.view);
      call.call.present.push_back(input.buffer != none);
    }
    for (const BufferView& output : outputs) {
      call.outputs.push_back(output.buffer);
      call.call.out.push_back(output.view);
    }
    const int64_t bytes = call.is_empty() ? 0 : call.kernel().workspace(call.call);
    if (bytes > 0) call.workspace = plan_.add_buffer(Buffer::Kind::arena, bytes);
  }

  const Program& program_;
  bool propagate_;
  Plan& plan_;
  std::vector<BufferView> operands_;  // of each value
  std::unordered_map<int, SmallVector<BufferView, 1>>
      copies_;  // of values in other layouts, within this stage
  int stage_ = 0;
  const char* owner_ = "";
};

}  // namespace

void assign_layouts(const Program& program, bool propagate, Plan& plan) {
  LayoutAssignment(program, propagate, plan).run();
}

}  // namespace nbla::exec::plan
