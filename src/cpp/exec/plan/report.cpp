#include "exec/plan/report.hpp"

#include "exec/plan/passes/int8_products.hpp"
#include "exec/plan/run.hpp"
#include "ops/base/chain_storage.hpp"

namespace nbla::exec::plan {
namespace {

// That of its weights, or of the saved values that it writes or reads.
Precision precision_of_call(const KernelCall& call) {
  const auto has_bfloat16 = [](const auto& views) {
    return std::ranges::count(views, bfloat16_bits, &View::dtype) > 0;
  };
  const bool converts = dynamic_cast<const ChainOp*>(call.op.get()) &&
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
  for (const OpPtr& part : parts_of(stand_in ? stand_in->original() : call.op))
    row.parts.push_back(part->label());
  return row;
}

}  // namespace

Report report(const CgVariablePtr& root, Clearing clearing, bool timed) {
  const Draft draft = draft_plan(root, clearing);
  NBLA_REQUIRE(
      draft.plan,
      "this graph is always interpreted: it has a shape that depends on values, a narrowed "
      "array, functions on several devices, or a PythonFunction whose result is passed on in its own dtype");
  const Plan& plan = *draft.plan;
  const auto measure = [&] {
    return Run(draft.plan).measure(&draft.forward, draft.backward ? &*draft.backward : nullptr);
  };
  if (timed) measure();  // the first run pays for fresh memory and for packing
  std::vector<Run::Measurement> measurements =
      timed ? measure() : std::vector<Run::Measurement>(plan.calls.size());

  Report result{.calls = {}, .blocks = {}, .arena_bytes = plan.arena_bytes};
  for (size_t i = 0; i < plan.calls.size(); ++i)
    result.calls.push_back(describe(plan, plan.calls[i], std::move(measurements[i])));
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.kind == Buffer::Kind::arena && buffer.first != none)
      result.blocks.push_back({buffer.offset, buffer.bytes, buffer.first, buffer.last});
    if (buffer.kind == Buffer::Kind::separate) result.separate_bytes += buffer.bytes;
  }
  return result;
}

}  // namespace nbla::exec::plan
