// A short call cannot use many threads: handing out its job and waiting for the last task take as long as the
// work. Two that are independent, such as the gradients of a product, then do better on half the threads
// each. The arena never grows for a pair.
#include <cmath>
#include <ranges>

#include "exec/plan/passes/passes.hpp"
#include "ops/base/chain_storage.hpp"

namespace nbla::exec::plan {
namespace {

// In cycles of one core. Round figures for two 256-bit multipliers and the second cache.
constexpr double flops_per_cycle = 32, bytes_per_cycle = 16;
// What a job costs beyond its work. Fitted on Zen 5, to training steps of perceptrons 64 to 512 wide.
constexpr double cycles_per_job = 10000;
// A shorter product would stay on one core, and a pair would move its arrays to another's cache. On Zen 5,
// that gained up to 17% in most runs, and lost 27% in one.
constexpr double least_cycles = 40000;
// Calls with the same estimate differ in time, and a pair waits for the slower.
constexpr double error_margin = 1.1;

// None where neither the arithmetic nor the size of the operands tells the time.
std::optional<double> estimated_cycles(const KernelCall& call, const Plan& plan) {
  const double flops = call.kernel().flops(call.call);
  if (flops == 0 && !dynamic_cast<const ChainOp*>(call.op.get())) return std::nullopt;
  return flops / flops_per_cycle + static_cast<double>(call.operand_bytes(plan)) / bytes_per_cycle;
}

// Apart, two calls take (a + b) / threads and two jobs. Together they take 2 max(a, b) / threads and one job.
int least_threads_to_pair(double a, double b) {
  if (std::min(a, b) < least_cycles) return 0;
  const double threads = (2 * std::max(a, b) * error_margin - (a + b)) / cycles_per_job;
  return threads > max_threads ? 0 : std::max(2, static_cast<int>(std::ceil(threads)));
}

bool share_memory(const Plan& plan, int one, int other) {
  if (one == none || other == none) return false;
  const Buffer &a = plan.buffers[one], &b = plan.buffers[other];
  const bool in_arena = a.kind == Buffer::Kind::arena && b.kind == Buffer::Kind::arena;
  return one == other || (in_arena && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes);
}

// Whether `writer` writes memory that `user` reads or writes.
bool disturbs(const Plan& plan, const KernelCall& writer, const KernelCall& user) {
  const auto is_used = [&](int written) {
    const auto overlaps = [&](int buffer) { return share_memory(plan, written, buffer); };
    return std::ranges::any_of(user.inputs, overlaps) || std::ranges::any_of(user.outputs, overlaps) ||
           overlaps(user.workspace);
  };
  return std::ranges::any_of(writer.outputs, is_used) || is_used(writer.workspace);
}

void mark_candidates(Plan& plan) {
  for (size_t time = 0; time + 1 < plan.calls.size(); ++time) {
    KernelCall &call = plan.calls[time], &next = plan.calls[time + 1];
    const auto feeds_next = [&](int output) { return next.inputs.contains(output); };
    if (call.stage != next.stage || std::ranges::any_of(call.outputs, feeds_next)) continue;
    const std::optional<double> own = estimated_cycles(call, plan), other = estimated_cycles(next, plan);
    if (own && other) call.pairs_from_threads = least_threads_to_pair(*own, *other);
  }
}

bool is_disturbed_pair(const Plan& plan, size_t time) {
  const KernelCall& call = plan.calls[time];
  if (call.pairs_from_threads == 0) return false;
  return disturbs(plan, call, plan.calls[time + 1]) || disturbs(plan, plan.calls[time + 1], call);
}

// What dies with the first call of a pair lives through the second, where the arena has the room for that.
void keep_pairs_apart(Plan& plan, bool in_place) {
  ArenaBlocks arena = arena_blocks(plan, in_place);
  const std::vector<int64_t> live = live_bytes(arena.blocks);
  const int64_t peak = peak_bytes(arena.blocks);
  std::vector<int64_t> dying(plan.calls.size());
  for (const Lifetime& block : arena.blocks) dying[block.last] += block.bytes;
  for (Lifetime& block : arena.blocks) {
    const int time = block.last;
    if (plan.calls[time].pairs_from_threads > 0 && live[time + 1] + dying[time] <= peak) ++block.last;
  }
  std::vector<Buffer> former_buffers = plan.buffers;
  const int64_t former_bytes = plan.arena_bytes;
  place_buffers(plan, arena);
  if (plan.arena_bytes <= former_bytes) return;
  plan.buffers = std::move(former_buffers);
  plan.arena_bytes = former_bytes;
}

}  // namespace

void pair_calls(Plan& plan, bool in_place) {
  mark_candidates(plan);
  const auto times = std::views::iota(size_t{0}, plan.calls.size());
  const auto is_disturbed = [&](size_t time) { return is_disturbed_pair(plan, time); };
  if (std::ranges::any_of(times, is_disturbed)) keep_pairs_apart(plan, in_place);
  for (const size_t time : times) {
    if (is_disturbed(time)) plan.calls[time].pairs_from_threads = 0;
  }
}

}  // namespace nbla::exec::plan
