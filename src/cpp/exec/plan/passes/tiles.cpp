// Chooses the groups. This works on finished calls, since tiles follow the layouts. Other calls between the
// members move before the group. Small ones that need its results, as those on statistics do, move after it.
#include "exec/plan/passes/tiles.hpp"

#include "core/platform.hpp"
#include "exec/plan/tiles/tile_group.hpp"

namespace nbla::exec::plan {
namespace {

using Kind = RowOperand::Kind;

constexpr size_t most_members = 10, most_arrays = 64, most_bystanders = 64;

bool is_large(const KernelCall& call) {
  const auto crowds_cache = [](const View& view) {
    return view.shape.count() * size_of(view.dtype) >= cache_sizes().l2 / 4;
  };
  return std::ranges::any_of(call.call.in, crowds_cache) || std::ranges::any_of(call.call.out, crowds_cache);
}

int buffer_of(const KernelCall& call, int operand) {
  return operand < call.inputs.size() ? call.inputs[operand] : call.outputs[operand - call.inputs.size()];
}

RowKernelPtr by_rows(const KernelCall& call) {
  if (call.is_empty()) return nullptr;
  for (const auto make : {chain_by_rows, product_by_rows, window_by_rows, normalization_by_rows}) {
    if (RowKernelPtr kernel = make(call)) return kernel;
  }
  return nullptr;
}

// A group, as it grows by one call after another.
class GrowingGroup {
 public:
  GrowingGroup(const Plan& plan, const std::vector<int>& reads) : plan_(plan), reads_(reads) {}

  TileGroup group;
  std::vector<const KernelCall*> members, before, after;

  // False if it can go neither before nor after.
  bool add_bystander(const KernelCall& call) {
    const bool waits = std::ranges::any_of(call.inputs, [&](int input) {
      const int array = find(input);
      return (array != none && group.arrays[array].writer != none) || late_.contains(input);
    });
    (waits ? after : before).push_back(&call);
    if (waits) late_.append(call.outputs);
    return !(waits && is_large(call)) && before.size() + after.size() <= most_bystanders;
  }

  // False if the call cannot join. The group is then of no further use.
  bool add_member(const KernelCall& call, const RowKernelPtr& kernel) {
    const int number = static_cast<int>(members.size());
    TileMember member{kernel, call.inputs.size(), {}, {}};
    for (int i = 0; i < kernel->operands.size(); ++i) {
      const bool is_input = i < member.inputs;
      const int buffer = buffer_of(call, i);
      const View& view = is_input ? call.call.in[i] : call.call.out[i - member.inputs];
      member.offsets.push_back(view.offset * size_of(view.dtype));
      member.arrays.push_back(buffer == none ? none : find_or_add(buffer));
      if (buffer == none) continue;
      TileArray& array = group.arrays[member.arrays.back()];
      const RowOperand& operand = kernel->operands[i];
      // Whether each row lies within its own share of the buffer.
      const bool is_even = operand.kind == Kind::rows && operand.rows * operand.row_bytes == array.bytes &&
                           member.offsets.back() + operand.span_bytes <= operand.row_bytes;
      array.is_cut_evenly &= is_even;
      if (is_input) {
        if (late_.contains(buffer) || (array.writer != none && !(is_even && array.has_rows))) return false;
        array.last_reader = number;
        ++array.reads;
      } else {
        if (operand.kind != Kind::sum && !is_even) return false;
        array.writer = number;
      }
      array.has_rows |= is_even;
      array.is_internal = array.writer != none && array.has_rows && array.reads == reads_[buffer] &&
                          plan_.buffers[buffer].kind == Buffer::Kind::arena;
    }
    members.push_back(&call);
    group.members.push_back(std::move(member));
    return group.arrays.size() <= most_arrays;
  }

 private:
  int find(int buffer) const {
    const auto found = std::ranges::find(group.arrays, buffer, &TileArray::buffer);
    return found == group.arrays.end() ? none : static_cast<int>(found - group.arrays.begin());
  }
  int find_or_add(int buffer) {
    if (find(buffer) == none) group.arrays.push_back({buffer, plan_.buffers[buffer].bytes});
    return find(buffer);
  }

  const Plan& plan_;
  const std::vector<int>& reads_;
  SmallVector<int, 16> late_;  // buffers that the calls after the group make
};

class TileFusion {
 public:
  explicit TileFusion(Plan& plan) : plan_(plan), reads_(plan.buffers.size()) {
    std::vector<int> tiled_uses(plan.buffers.size());
    const auto for_each_array = [&](const Candidate& candidate, auto visit) {
      const KernelCall& call = plan.calls[candidate.time];
      for (int i = 0; i < candidate.kernel->operands.size(); ++i) {
        if (candidate.kernel->operands[i].kind == Kind::rows) visit(buffer_of(call, i));
      }
    };
    for (int time = 0; time < std::ssize(plan.calls); ++time) {
      for (const int input : plan.calls[time].inputs) {
        if (input != none) ++reads_[input];
      }
      if (RowKernelPtr kernel = is_large(plan.calls[time]) ? by_rows(plan.calls[time]) : nullptr) {
        candidates_.push_back({time, std::move(kernel)});
        for_each_array(candidates_.back(), [&](int buffer) { ++tiled_uses[buffer]; });
      }
    }
    std::erase_if(candidates_, [&](const Candidate& candidate) {
      bool shares_an_array = false;
      for_each_array(candidate, [&](int buffer) { shares_an_array |= tiled_uses[buffer] > 1; });
      return !shares_an_array;
    });
  }

  void run() {
    const std::vector<size_t> ends = best_ends();
    std::vector<KernelCall> calls;
    int time = 0;
    const auto keep_until = [&](int end) {
      for (; time < end; ++time) calls.push_back(std::move(plan_.calls[time]));
    };
    for (size_t first = 0; first < candidates_.size(); first = ends[first]) {
      if (ends[first] == first + 1) continue;
      keep_until(candidates_[first].time);
      GrowingGroup growing(plan_, reads_);
      for (size_t next = first; next < ends[first]; ++next) grow(growing, next);
      choose_tiles(growing.group);
      for (const KernelCall* call : growing.before) calls.push_back(*call);
      calls.push_back(tiled_call(std::move(growing.group), growing.members, plan_));
      for (const KernelCall* call : growing.after) calls.push_back(*call);
      time = candidates_[ends[first] - 1].time + 1;
    }
    if (time == 0) return;
    keep_until(static_cast<int>(plan_.calls.size()));
    plan_.calls = std::move(calls);
  }

 private:
  struct Candidate {
    int time;
    RowKernelPtr kernel;
  };

  bool grow(GrowingGroup& growing, size_t next) const {
    const auto& [time, kernel] = candidates_[next];
    if (growing.members.size() == most_members) return false;
    if (!growing.members.empty()) {
      if (plan_.calls[time].stage != growing.members[0]->stage) return false;
      for (int other = candidates_[next - 1].time + 1; other < time; ++other) {
        if (!growing.add_bystander(plan_.calls[other])) return false;
      }
    }
    return growing.add_member(plan_.calls[time], kernel);
  }

  // For each candidate, where its group should end if it starts one, so that all the rest gain the most.
  std::vector<size_t> best_ends() const {
    std::vector<double> gains(candidates_.size() + 1);
    std::vector<size_t> ends(candidates_.size());
    for (size_t first = candidates_.size(); first-- > 0;) {
      gains[first] = gains[ends[first] = first + 1];
      GrowingGroup growing(plan_, reads_);
      int64_t weight_bytes = 0;
      for (size_t next = first; next < candidates_.size() && grow(growing, next); ++next) {
        const RowKernel& kernel = *candidates_[next].kernel;
        if ((weight_bytes += kernel.resident_bytes({0, 1})) > cache_sizes().l2) break;
        const double gain = next == first ? 0 : choose_tiles(growing.group);
        if (!(gain > 0 && gain + gains[next + 1] > gains[first])) continue;
        gains[first] = gain + gains[ends[first] = next + 1];
      }
    }
    return ends;
  }

  Plan& plan_;
  std::vector<int> reads_;  // of each buffer
  std::vector<Candidate> candidates_;
};

}  // namespace

void fuse_tiles(Plan& plan) { TileFusion(plan).run(); }

}  // namespace nbla::exec::plan
