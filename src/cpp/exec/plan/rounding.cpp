#include "exec/plan/rounding.hpp"

#include <atomic>
#include <deque>

#include "exec/plan/passes/narrow_kernels.hpp"
#include "exec/plan/passes/narrow_weights.hpp"
#include "exec/plan/passes/typed_storage.hpp"
#include "ops/base/product_op.hpp"
#include "schema/convolution.hpp"

namespace nbla::exec::plan {
namespace {

std::atomic<Precision> chosen_precision = Precision::float32;

// Rounding takes longer than a run. A program that builds a new graph for each request finds its packed
// weights still held by these.
thread_local std::deque<std::shared_ptr<Plan>> latest_plans;
constexpr size_t most_latest_plans = 4;

// It updates statistics or weights, or is a product's gradient from `grad`: only that makes nodes of bare
// products.
bool is_training(const CgFunction& node) {
  return !node.updates().empty() || dynamic_cast<const ProductOp*>(node.op().get()) ||
         node.op()->as<schema::ConvWeightGradient>();
}

}  // namespace

Precision inference_precision() { return chosen_precision; }

void set_inference_precision(Precision precision) {
  chosen_precision = precision;
  latest_plans.clear();
}

Precision precision_for(const Schedule& forward, Clearing clearing) {
  const Precision precision = chosen_precision;
  for (int task = 0; task < forward.size() && precision != Precision::float32; ++task) {
    const CgFunction& node = forward.node(task);
    if ((clearing != Clearing::all && node.need_grad()) || is_training(node)) return Precision::float32;
  }
  return precision;
}

uint32_t forbidden_passes() {
  static const uint32_t saves_in_bfloat16 = [] {
    const std::vector<std::string> names = pass_names();
    return 1u << (std::ranges::find(names, bfloat16_pass) - names.begin());
  }();
  return chosen_precision == Precision::bfloat16 ? 0 : saves_in_bfloat16;
}

std::shared_ptr<Plan> compile_rounded(const Schedule& forward, const Options& options, Precision precision) {
  std::optional<Trace> traced = trace(&forward, nullptr, now(), {});
  if (!traced) return nullptr;
  const auto plan = std::make_shared<Plan>();
  plan->options = options;
  plan->guards = std::move(traced->guards);
  if (!traced->program.device) {
    round_weights(traced->program, precision);
  } else if (precision == Precision::bfloat16) {
    permit_bfloat16_in_inference(traced->program);
  }
  compile_program(traced->program, *plan);
  latest_plans.push_back(plan);
  if (latest_plans.size() > most_latest_plans) latest_plans.pop_front();
  return plan;
}

}  // namespace nbla::exec::plan
