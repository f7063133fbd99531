#include "exec/plan/report.hpp"

#include "exec/node_error.hpp"
#include "exec/plan/obstacle.hpp"
#include "exec/plan/owners.hpp"
#include "exec/plan/passes/int8_products.hpp"
#include "exec/plan/passes/tiles.hpp"
#include "exec/plan/run.hpp"
#include "ops/base/chain_storage.hpp"

namespace nbla::exec::plan {
namespace {

// That of its weights, or of the saved values that it writes or reads.
Precision precision_of_call(const KernelCall& call) {
  const auto has_bfloat16 = [](const auto& views) {
    return std::ranges::count(views, bfloat16_bits, &View::dtype) > 0;
  };
  const bool is_device_product = call.call.out[0].device && call.kernel().flops(call.call) > 0;
  const bool converts =
      (dynamic_cast<const ChainOp*>(call.op.get()) || !tiled_ops(*call.op).empty() || is_device_product) &&
      (has_bfloat16(call.call.in) || has_bfloat16(call.call.out));
  return converts ? Precision::bfloat16 : precision_of(*call.op);
}

CallReport describe(const Plan& plan, const KernelCall& call, Run::Measurement measured) {
  const Shape& shape =
      std::ranges::max_element(call.call.out, {}, [](const View& view) { return view.shape.count(); })->shape;
  CallReport row{plan.is_backward(call),
                 call.repeated,
                 call.owner,
                 {},
                 std::move(measured.algorithms),
                 {shape.begin(), shape.end()},
                 measured.seconds,
                 call.kernel().flops(call.call),
                 precision_name(precision_of_call(call))};
  const auto* const stand_in = dynamic_cast<const StandIn*>(call.op.get());
  const OpPtr& op = stand_in ? stand_in->original() : call.op;
  for (const OpPtr& member : tiled_ops(*op).empty() ? std::span(&op, 1) : tiled_ops(*op)) {
    for (const OpPtr& part : parts_of(member)) row.parts.push_back(part->label());
  }
  return row;
}

std::vector<CallRecordings> record_calls(const Plan& plan, const std::vector<int>& thread_counts,
                                         FunctionRef<std::vector<Run::Measurement>()> measure) {
  if (thread_counts.empty()) return {};
  NBLA_REQUIRE(!plan.device, "threads can be simulated only for a graph that runs on the CPU");
  std::vector<CallRecordings> calls;
  for (const KernelCall& call : plan.calls) calls.push_back({call.operand_bytes(plan), {}});
  for (const int threads : thread_counts) {
    const TaskRecorder recorder(threads);
    std::vector<Run::Measurement> measurements = measure();
    for (size_t i = 0; i < calls.size(); ++i) calls[i].runs.push_back(std::move(measurements[i].tasks));
  }
  return calls;
}

CgFunctionPtr node_of(const KernelCall& call, const PlanDraft& draft) {
  CgFunction* node = owning_node(call.owner, draft.forward);
  if (!node && draft.backward) node = owning_node(call.owner, *draft.backward);
  return node ? node->shared_from_this() : nullptr;
}

[[noreturn]] void refuse_unplanned(const PlanDraft& draft) {
  const auto obstacle = find_obstacle(&draft.forward, draft.backward ? &*draft.backward : nullptr);
  NBLA_REQUIRE(obstacle, "this graph is always interpreted");
  Exception error(Exception::Kind::runtime,
                  core::format("this graph cannot be planned as a whole, because {}", obstacle->reason));
  if (!obstacle->node) throw error;
  error.blame(obstacle->node->op()->info().function_name);
  throw NodeError(error, *obstacle->node);
}

}  // namespace

Report report(const CgVariablePtr& root, Clearing clearing, bool timed,
              const std::vector<int>& recorded_threads) {
  const PlanDraft draft = draft_plan(root, clearing);
  if (!draft.plan) refuse_unplanned(draft);
  const Plan& plan = *draft.plan;
  const auto measure = [&] {
    return Run(draft.plan).measure(&draft.forward, draft.backward ? &*draft.backward : nullptr);
  };
  if (timed || !recorded_threads.empty()) measure();  // the first run pays for fresh memory and for packing
  std::vector<Run::Measurement> measurements =
      timed ? measure() : std::vector<Run::Measurement>(plan.calls.size());

  Report result{.calls = {}, .blocks = {}, .arena_bytes = plan.arena_bytes};
  for (size_t i = 0; i < plan.calls.size(); ++i) {
    result.calls.push_back(describe(plan, plan.calls[i], std::move(measurements[i])));
    result.calls.back().node = node_of(plan.calls[i], draft);
  }
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.kind == Buffer::Kind::arena && buffer.first != none)
      result.blocks.push_back({buffer.offset, buffer.bytes, buffer.first, buffer.last});
    if (buffer.kind == Buffer::Kind::separate) result.separate_bytes += buffer.bytes;
  }
  result.recordings = record_calls(plan, recorded_threads, measure);
  return result;
}

}  // namespace nbla::exec::plan
