// Every elementwise op, fused chain and reduction is one launch: of its own compiled kernel, or until it has
// one, of the interpreter. A compiled reduction runs its tail too.
#include "cuda/compiler.hpp"
#include "cuda/kernel.hpp"
#include "cuda/kernels/chain_interpreter.hpp"
#include "cuda/kernels/chain_source.hpp"
#include "exec/plan/passes/chain_tails.hpp"

namespace nbla::cuda {
namespace {

using exec::plan::ChainWithTail;

// A chain in both of the forms that can run.
struct DeviceChain {
  DeviceChain(const ChainOp& op, const ChainProgram& encoded)
      : chain(op.plain_chain()), program(encoded), source(chain) {}

  static std::optional<DeviceChain> of(const ChainOp& op) {
    ChainProgram program;
    if (op.plain_chain().outputs.size() > ChainForm::most_outputs || !program.encode(op.plain_chain()))
      return std::nullopt;
    return DeviceChain(op, program);
  }

  ChainLaunch launch_for(Gpu& gpu, const Call& call) const {
    ChainLaunch launch(chain, call);
    const ChainForm& form = launch.form;
    for (int k = 0; k < form.inputs; ++k) launch.call.data[k] = call.in[k].bytes();
    for (int k = 0; k < form.outputs; ++k) launch.call.data[form.inputs + k] = call.out[k].bytes();
    launch.call.grid.partials = static_cast<double*>(call.workspace);
    static_assert(most_kept_blocks_with_parts < Gpu::arrival_counters);
    launch.call.grid.arrivals = gpu.arrivals();
    return launch;
  }

  const Chain& chain;
  ChainProgram program;
  ChainSource source;
};

class ChainKernel final : public DeviceKernel {
 public:
  ChainKernel(const Request& request, DeviceChain head, std::optional<DeviceChain> tail)
      : DeviceKernel(request), head_(std::move(head)), tail_(std::move(tail)) {}

  int64_t workspace(const Call& call) const override {
    if (!head_.chain.reduces()) return 0;
    const ChainLaunch launch(head_.chain, tail_ ? both().head_call(call) : call);
    return round_up(launch.partial_bytes(), memory_alignment);
  }

  void run(const Call& call) const override {
    if (!tail_) {
      const ChainLaunch launch = head_.launch_for(gpu_, call);
      if (!run_compiled({{head_.source, launch}})) interpret_chain(gpu_, head_.program, launch);
      return;
    }
    const ChainLaunch head = head_.launch_for(gpu_, both().head_call(call));
    ChainLaunch tail = tail_->launch_for(gpu_, both().tail_call(call));
    tail.call.grid.term_lanes = head.call.grid.threads();
    if (run_compiled({{head_.source, head}, {tail_->source, tail}})) return;
    interpret_chain(gpu_, head_.program, head);
    interpret_chain(gpu_, tail_->program, tail);
  }

 private:
  struct Part {
    const ChainSource& source;
    const ChainLaunch& launch;
  };

  const ChainWithTail& both() const { return static_cast<const ChainWithTail&>(op()); }

  // False if there is no such kernel yet.
  bool run_compiled(std::initializer_list<Part> parts) const {
    constexpr size_t most_argument_bytes = 4096;
    if (!gpu_.compiler().is_enabled()) return false;
    std::string key, argument;
    for (const Part& part : parts) {
      key += part.source.key(part.launch.form);
      argument += part.source.argument(part.launch);
    }
    if (argument.size() > most_argument_bytes) return false;
    const ChainLaunch& first = parts.begin()->launch;
    const ChainGrid& grid = first.call.grid;
    const cudaKernel_t kernel = gpu_.compiler().find(key, grid.kept * grid.terms * first.form.width, [&] {
      std::vector<std::string> forms;
      for (const Part& part : parts) forms.push_back(part.source.members(part.launch.form));
      return kernel_source(forms, argument.size());
    });
    if (kernel) gpu_.compiler().launch(kernel, first.blocks(), grid.threads(), argument.data());
    return kernel;
  }

  DeviceChain head_;
  std::optional<DeviceChain> tail_;
};

bool has_few_axes(const Values& inputs) {
  Shape shape;
  for (const Value& input : inputs) broadcast_into(shape, input.shape());
  return shape.ndim() - std::ranges::count(shape, 1) <= ChainForm::most_loops;
}

}  // namespace

OpPtr make_chain_kernel(const Request& request) {
  const auto* const both = dynamic_cast<const ChainWithTail*>(request.op.get());
  const auto* const chain = both ? &both->head() : dynamic_cast<const ChainOp*>(request.op.get());
  if (!chain || !has_few_axes(request.inputs)) return nullptr;
  const auto head = DeviceChain::of(*chain), tail = both ? DeviceChain::of(both->tail()) : std::nullopt;
  return head && (tail || !both) ? std::make_shared<ChainKernel>(request, *head, tail) : nullptr;
}

}  // namespace nbla::cuda
