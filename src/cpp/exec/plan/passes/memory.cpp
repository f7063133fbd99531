#include "exec/plan/passes/passes.hpp"

namespace nbla::exec::plan {
namespace {

void find_lifetimes(Plan& plan) {
  for (Buffer& buffer : plan.buffers) buffer.first = buffer.last = none;
  for (int time = 0; time < std::ssize(plan.calls); ++time) {
    const KernelCall& call = plan.calls[time];
    for (const int input : call.inputs) {
      if (input != none) plan.buffers[input].last = time;
    }
    for (const int output : call.outputs) plan.buffers[output].first = plan.buffers[output].last = time;
    if (call.workspace != none) plan.buffers[call.workspace].first = plan.buffers[call.workspace].last = time;
  }
}

// The input whose memory an output can take: one that dies here, and that the call sees in no other way.
int overwritten_input(const Plan& plan, int time, int output, const Ids& taken) {
  const KernelCall& call = plan.calls[time];
  const View& result = call.call.out[output];
  const Buffer& target = plan.buffers[call.outputs[output]];
  for (int i = 0; i < call.inputs.size() && target.kind == Buffer::Kind::arena; ++i) {
    const int source = call.inputs[i];
    if (source == none || taken.contains(source) || std::ranges::count(call.inputs, source) > 1) continue;
    const Buffer& buffer = plan.buffers[source];
    const View& view = call.call.in[i];
    if (buffer.kind == Buffer::Kind::arena && buffer.last == time && buffer.bytes == target.bytes &&
        view.dtype == result.dtype && view.shape == result.shape && view.is_dense_in(result.order()) &&
        call.kernel().can_overwrite(i, output)) {
      return source;
    }
  }
  return none;
}

}  // namespace

ArenaBlocks arena_blocks(Plan& plan, bool in_place) {
  find_lifetimes(plan);
  ArenaBlocks result{{}, std::vector<int>(plan.buffers.size(), none)};
  const auto add = [&](int number, int shared_with) {
    const Buffer& buffer = plan.buffers[number];
    if (buffer.kind != Buffer::Kind::arena) return;
    if (shared_with == none) result.blocks.push_back({buffer.bytes, buffer.first, buffer.last});
    result.of_buffer[number] =
        shared_with == none ? static_cast<int>(result.blocks.size()) - 1 : result.of_buffer[shared_with];
    result.blocks[result.of_buffer[number]].last = buffer.last;
  };
  for (int time = 0; time < std::ssize(plan.calls); ++time) {
    const KernelCall& call = plan.calls[time];
    Ids taken;
    for (int i = 0; i < call.outputs.size(); ++i) {
      taken.push_back(in_place ? overwritten_input(plan, time, i, taken) : none);
      add(call.outputs[i], taken.back());
    }
    if (call.workspace != none) add(call.workspace, none);
  }
  return result;
}

void place_buffers(Plan& plan, const ArenaBlocks& arena) {
  const Placement placement = place_in_arena(arena.blocks);
  plan.arena_bytes = placement.bytes;
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    if (arena.of_buffer[i] != none) plan.buffers[i].offset = placement.offsets[arena.of_buffer[i]];
  }
}

void schedule_releases(Plan& plan) {
  std::vector<bool> written(plan.buffers.size());
  for (const Stage& stage : plan.stages) {
    for (const Write& write : stage.writes) {
      if (write.value != none) written[plan.ports.at(write.value).buffer] = true;
    }
  }
  for (int i = 0; i < std::ssize(plan.buffers); ++i) {
    const Buffer& buffer = plan.buffers[i];
    if (buffer.kind == Buffer::Kind::loaded && !written[i] && buffer.last != none)
      plan.calls[buffer.last].releases.push_back(i);
  }
}

}  // namespace nbla::exec::plan
