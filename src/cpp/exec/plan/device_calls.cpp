#include "exec/plan/device_calls.hpp"

#include "core/host.hpp"
#include "exec/plan/call_recorder.hpp"

namespace nbla::exec::plan {

// A recording has its addresses built in, so all results get their memory first, and inputs are released
// last.
size_t run_as_stretch(const std::shared_ptr<Plan>& plan, int stage, size_t first, size_t end,
                      std::vector<Storage>& held, std::vector<char*>& memory) {
  auto* const recorder = dynamic_cast<CallRecorder*>(plan->device);
  if (!recorder) return first;
  CallStretch stretch{plan, first, first, {}};
  for (; stretch.end < std::min(end, plan->calls.size()); ++stretch.end) {
    const KernelCall& call = plan->calls[stretch.end];
    if (call.stage != stage) break;
    for (const int output : call.outputs) {
      if (plan->buffers[output].kind != Buffer::Kind::separate) continue;
      held[output] = Storage(plan->buffers[output].bytes, plan->device);
      memory[output] = static_cast<char*>(held[output].memory());
    }
    for (const Ids& buffers : {call.inputs, call.outputs, Ids{call.workspace}}) {
      for (const int buffer : buffers) {
        if (buffer != none) stretch.addresses.push_back(memory[buffer]);
      }
    }
  }

  check_interrupt();
  const KernelScope kernels(INT64_MAX, KernelScope::may_stop_it);
  recorder->run_stretch(stretch, [&](size_t call) { plan->calls[call].run(*plan, memory); });
  for (size_t call = first; call < stretch.end; ++call) {
    for (const int buffer : plan->calls[call].releases) held[buffer] = {};
  }
  return stretch.end;
}

}  // namespace nbla::exec::plan
