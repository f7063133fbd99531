// Checkpointing (Chen et al., 2016). The forward pass is cut into segments. All but the last keep only what
// later segments read, and run again when the backward pass reaches them. This works on finished calls, so a
// repeated call is the same kernel on the same layouts, and gives the same bits.
#include <numeric>

#include "exec/plan/passes/passes.hpp"

namespace nbla::exec::plan {
namespace {

class Checkpointing {
 public:
  explicit Checkpointing(const Plan& plan)
      : plan_(plan), last_forward_use_(plan.buffers.size(), none), droppable_(plan.buffers.size()) {
    while (forward_calls_ < std::ssize(plan.calls) && !plan.is_backward(plan.calls[forward_calls_]))
      ++forward_calls_;
    for (int time = 0; time < forward_calls_; ++time) note_call(time);
    saved_before_.resize(forward_calls_ + 1);
    crossing_.resize(forward_calls_ + 2);
    for (size_t i = 0; i < plan.buffers.size(); ++i) {
      if (!droppable_[i]) continue;
      const Buffer& buffer = plan.buffers[i];
      if (buffer.last >= forward_calls_) saved_before_[buffer.first + 1] += buffer.bytes;
      crossing_[buffer.first + 1] += buffer.bytes;
      crossing_[last_forward_use_[i] + 1] -= buffer.bytes;
    }
    std::partial_sum(saved_before_.begin(), saved_before_.end(), saved_before_.begin());
    std::partial_sum(crossing_.begin(), crossing_.end(), crossing_.begin());
  }

  int64_t saved_bytes() const { return saved_before_.back(); }

  // Where segments start, such that each one's saved values and the checkpoints before it take about
  // `allowance`. Each cut goes where the least must be kept, within the last half of the room.
  std::vector<int> cuts(int64_t allowance) const {
    std::vector<int> starts{0};
    int64_t kept = 0;
    while (true) {
      const int start = starts.back();
      const int64_t room = std::max(allowance - kept, allowance / 4);
      if (saved_bytes() - saved_before_[start] <= room) return starts;
      const auto length = [&](int cut) { return saved_before_[cut] - saved_before_[start]; };
      int best = start + 1;
      for (int cut = best; cut < forward_calls_ && length(cut) <= room; ++cut) {
        // No more is repeated than it takes for the rest to fit.
        const bool suffices = saved_bytes() - saved_before_[cut] + crossing_[cut] <= room;
        if (suffices || length(best) < room / 2 || crossing_[cut] <= crossing_[best]) best = cut;
        if (suffices) break;
      }
      if (best >= forward_calls_) return starts;
      kept += crossing_[best];
      starts.push_back(best);
    }
  }

  // Sets the calls and buffers of `result`.
  void rewrite(const std::vector<int>& starts, Plan& result) const {
    result.buffers = plan_.buffers;
    result.calls.assign(plan_.calls.begin(), plan_.calls.begin() + forward_calls_);
    const auto segment = [&](int time) { return std::ranges::upper_bound(starts, time) - starts.begin(); };
    std::vector<int> present(plan_.buffers.size());  // each buffer's latest copy; none while it is dropped
    for (int i = 0; i < std::ssize(present); ++i) {
      const int born = plan_.buffers[i].first;
      const bool dropped =
          droppable_[i] && born < starts.back() && segment(born) == segment(last_forward_use_[i]);
      present[i] = dropped ? none : i;
    }
    for (auto original = plan_.calls.begin() + forward_calls_; original != plan_.calls.end(); ++original) {
      KernelCall call = *original;
      for (int& input : call.inputs) {
        if (input != none) input = restore(input, call.stage, present, result);
      }
      result.calls.push_back(std::move(call));
    }
  }

 private:
  // Statistics and the like are far smaller than what they come from, and are kept.
  void note_call(int time) {
    const KernelCall& call = plan_.calls[time];
    int64_t largest = 0;
    for (int i = 0; i < call.inputs.size(); ++i) {
      if (call.inputs[i] == none) continue;
      last_forward_use_[call.inputs[i]] = time;
      const Buffer& input = plan_.buffers[call.inputs[i]];
      if (input.kind == Buffer::Kind::arena) largest = std::max(largest, input.bytes);
    }
    for (const int output : call.outputs) {
      const Buffer& buffer = plan_.buffers[output];
      last_forward_use_[output] = time;
      droppable_[output] = buffer.kind == Buffer::Kind::arena && 64 * buffer.bytes > largest;
    }
  }

  int restore(int wanted, int stage, std::vector<int>& present, Plan& result) const {
    for (std::vector<int> open{wanted}; !open.empty();) {
      if (present[open.back()] != none) {
        open.pop_back();
        continue;
      }
      const KernelCall& original = plan_.calls[plan_.buffers[open.back()].first];
      const size_t depth = open.size();
      std::ranges::copy_if(original.inputs, std::back_inserter(open),
                           [&](int input) { return input != none && present[input] == none; });
      if (open.size() > depth) continue;
      KernelCall call = original;
      call.stage = stage;
      call.repeated = true;
      for (int& input : call.inputs) input = input == none ? none : present[input];
      for (int& output : call.outputs) {
        const int copy = result.add_buffer(Buffer::Kind::arena, plan_.buffers[output].bytes);
        if (present[output] == none) present[output] = copy;
        output = copy;
      }
      if (call.workspace != none)
        call.workspace = result.add_buffer(Buffer::Kind::arena, plan_.buffers[call.workspace].bytes);
      result.calls.push_back(std::move(call));
    }
    return present[wanted];
  }

  const Plan& plan_;
  int forward_calls_ = 0;
  std::vector<int> last_forward_use_;
  std::vector<bool> droppable_;
  std::vector<int64_t> saved_before_;  // bytes that the backward pass reads, of the results before each call
  std::vector<int64_t> crossing_;      // bytes that are made before each call, and read by it or later ones
};

}  // namespace

// The candidates do not depend on the budget, so the least arena that a failed search finds is exactly the
// budget that would do.
void fit_budget(Plan& plan, bool in_place) {
  place_buffers(plan, arena_blocks(plan, in_place));
  const int64_t budget = plan.options.budget;
  if (budget == 0 || plan.arena_bytes <= budget) return;

  constexpr double shrink = 0.95;
  constexpr int candidates = 96;
  const Checkpointing checkpointing(plan);
  Plan best;
  best.arena_bytes = plan.arena_bytes;
  std::vector<int> tried{0};
  double allowance = static_cast<double>(checkpointing.saved_bytes());
  for (int i = 0; i < candidates && best.arena_bytes > budget; ++i) {
    const std::vector<int> starts = checkpointing.cuts(static_cast<int64_t>(allowance *= shrink));
    if (std::exchange(tried, starts) == starts) continue;
    Plan candidate;
    checkpointing.rewrite(starts, candidate);
    const ArenaBlocks arena = arena_blocks(candidate, in_place);
    if (peak_bytes(arena.blocks) >= best.arena_bytes) continue;
    place_buffers(candidate, arena);
    if (candidate.arena_bytes < best.arena_bytes) best = std::move(candidate);
  }
  if (best.arena_bytes == plan.arena_bytes) return;
  plan.calls = std::move(best.calls);
  plan.buffers = std::move(best.buffers);
  plan.arena_bytes = best.arena_bytes;
}

}  // namespace nbla::exec::plan
