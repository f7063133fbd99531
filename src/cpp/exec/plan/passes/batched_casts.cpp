#include "exec/plan/passes/batched_casts.hpp"

#include <unordered_set>

#include "core/copy.hpp"
#include "exec/eager.hpp"
#include "exec/plan/passes/products.hpp"
#include "ops/base/chain_storage.hpp"
#include "schema/convolution.hpp"

namespace nbla::exec::plan {
namespace {

using Casts = std::vector<const Step*>;

bool converts(const Program& program, const Step& step) {
  return step.inputs.size() == 1 && dynamic_cast<const ChainOp*>(step.op.get()) &&
         program.types[step.inputs[0]].dtype != program.types[step.outputs[0]].dtype;
}

bool is_convolution(const Step* step) {
  const std::optional<FinishedProduct> finished = finished_product(*step);
  const Op& op = finished ? *finished->product() : *step->op;
  return op.as<schema::ConvForward>() || op.as<schema::ConvDataGradient>() ||
         op.as<schema::ConvWeightGradient>();
}

// The same pass over memory puts a convolution's operand channels-last, and a gradient as solvers want it.
Step joined(const Program& program, const Uses& uses, const Casts& casts) {
  Step step = *casts[0];
  step.inputs = step.outputs = {};
  Types types;
  std::vector<AxisOrder> orders;
  for (const Step* cast : casts) {
    const int result = cast->outputs[0], ndim = program.shape(result).ndim();
    step.inputs.push_back(cast->inputs[0]);
    step.outputs.push_back(result);
    types.push_back(program.types[result]);
    const bool is_image = ndim > 2 && std::ranges::any_of(uses.readers(result), is_convolution);
    orders.push_back(is_image ? with_axis_last(ndim, 1) : iota(ndim));
  }
  step.op = std::make_shared<CastEach>(std::move(types), std::move(orders));
  return step;
}

}  // namespace

const OpInfo& CastEach::info() const {
  static constexpr OpInfo description{
      .class_name = "CastEach", .function_name = "cast_each", .inputs = {}, .internal = true};
  return description;
}

Tensor converted_floats(const Tensor& tensor, DType dtype) {
  if (tensor.dtype == dtype) return tensor;
  const OpPtr conversion = dtype == DType::float32 ? widening_chain(tensor.dtype) : narrowing_chain(dtype);
  return to_tensor(run_now(conversion, {to_value(tensor)}, {as_accelerator(tensor.device)})[0]);
}

void CastEach::arrange(Arrangement& arrangement) const {
  for (int i = 0; i < outputs_.size(); ++i) {
    arrangement.accept_any(i);
    arrangement.produce(i, orders_[i]);
  }
}

void CastEach::run(const Call& call) const {
  for (int i = 0; i < outputs_.size(); ++i) {
    copy(converted_floats(transferred(call.in[i], nullptr), call.out[i].dtype), call.out[i]);
  }
}

void batch_casts(Program& program) {
  if (!program.device) return;
  const Uses uses(program);
  std::vector<Casts> first(program.stages.size()), last(program.stages.size());
  std::unordered_set<const Step*> taken;
  for (const Step& step : program.steps) {
    if (!converts(program, step)) continue;
    const bool widens = program.types[step.outputs[0]].dtype == DType::float32;
    if (widens ? !uses.readers(step.outputs[0]).empty() : uses.producer(step.inputs[0]) != nullptr) continue;
    (widens ? last : first)[step.stage].push_back(&step);
    taken.insert(&step);
  }
  std::vector<Step> steps;
  auto next = program.steps.begin();
  for (int stage = 0; stage < std::ssize(program.stages); ++stage) {
    if (!first[stage].empty()) steps.push_back(joined(program, uses, first[stage]));
    for (; next != program.steps.end() && next->stage == stage; ++next) {
      if (!taken.contains(&*next)) steps.push_back(*next);
    }
    if (!last[stage].empty()) steps.push_back(joined(program, uses, last[stage]));
  }
  program.steps = std::move(steps);
}

}  // namespace nbla::exec::plan
