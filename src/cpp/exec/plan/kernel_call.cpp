#include "core/poison.hpp"
#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {
namespace {

void mark_arena(const KernelCall& call, const Plan& plan, std::span<char* const> memory,
                void (*mark)(const void*, size_t)) {
  if (!poisons || plan.device) return;
  for (const Ids& buffers : {call.inputs, call.outputs, Ids{call.workspace}}) {
    for (const int buffer : buffers) {
      if (buffer != none && plan.buffers[buffer].kind == Buffer::Kind::arena)
        mark(memory[buffer], plan.buffers[buffer].bytes);
    }
  }
}

void run_kernel(KernelCall& own, std::span<char* const> memory) {
  for (int i = 0; i < own.inputs.size(); ++i) {
    if (own.inputs[i] != none) own.call.in[i].base = memory[own.inputs[i]];
  }
  for (int i = 0; i < own.outputs.size(); ++i) own.call.out[i].base = memory[own.outputs[i]];
  if (own.workspace != none) own.call.workspace = memory[own.workspace];
  if (!own.is_empty()) blaming(own.owner, [&] { own.kernel().run(own.call); });
}

}  // namespace

// A broadcast view has more elements than its buffer.
int64_t KernelCall::operand_bytes(const Plan& plan) const {
  int64_t total = 0;
  const auto add = [&](int buffer, const View& view) {
    if (buffer != none)
      total += std::min<int64_t>(plan.buffers[buffer].bytes, view.shape.count() * size_of(view.dtype));
  };
  for (int i = 0; i < inputs.size(); ++i) add(inputs[i], call.in[i]);
  for (int i = 0; i < outputs.size(); ++i) add(outputs[i], call.out[i]);
  return total;
}

void KernelCall::run(const Plan& plan, std::span<char* const> memory) {
  mark_arena(*this, plan, memory, unpoison);
  run_kernel(*this, memory);
  mark_arena(*this, plan, memory, poison);
}

void KernelCall::run_with(KernelCall& next, const Plan& plan, std::span<char* const> memory) {
  for (const KernelCall* own : {this, &next}) mark_arena(*own, plan, memory, unpoison);
  bool first_is_done = false;
  const auto run_first = [&] {
    run_kernel(*this, memory);
    first_is_done = true;
  };
  try {
    run_together(run_first, [&] { run_kernel(next, memory); });
  } catch (Exception& error) {
    error.blame(first_is_done ? next.owner : owner);  // again, since this thread must know whose it is
    throw;
  }
  for (const KernelCall* own : {this, &next}) mark_arena(*own, plan, memory, poison);
}

}  // namespace nbla::exec::plan
