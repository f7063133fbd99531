#include "exec/plan/least_budget.hpp"

namespace nbla::exec::plan {
namespace {

bool fits(const Plan* plan) {
  return !plan || plan->options.budget == 0 || plan->arena_bytes <= plan->options.budget;
}

[[noreturn]] void refuse_budget(const Plan& plan, int64_t least) {
  fail(Exception::Kind::memory,
       "the memory budget of {} bytes is too small for this graph, which needs at least {} bytes{}",
       plan.options.budget, least,
       least > plan.arena_bytes
           ? core::format(" for a whole step ({} for the plan of this call)", plan.arena_bytes)
           : "");
}

int64_t arena_of(const std::shared_ptr<Plan>& plan) { return plan ? plan->arena_bytes : 0; }

Foreseen results_of(const Plan& plan, const Schedule& forward) {
  Foreseen results;
  for (const Stage& stage : plan.stages) {
    for (const Write& write : stage.writes) {
      if (write.kind == Write::Kind::store)
        results.insert_or_assign(forward.array(write.place)->buffer().get(), plan.ports.at(write.value).view);
    }
  }
  return results;
}

// The most that a backward pass from `root` needs, whether it clears buffers or not.
int64_t backward_need(const CgVariablePtr& root, const Schedule& forward, const Foreseen& results,
                      const Options& options) try {
  const auto seed = std::make_shared<Variable>(root->shape());
  const Schedule clearing = Schedule::backward(root, seed, true),
                 keeping = Schedule::backward(root, seed, false);
  return std::max({arena_of(compile(&forward, &clearing, 0, options)),
                   arena_of(compile(nullptr, &clearing, 0, options, results)),
                   arena_of(compile(nullptr, &keeping, 0, options, results))});
} catch (const Exception&) {
  return 0;  // the graph has no backward pass, and asking for one says why
}

}  // namespace

void check_forward_budget(const Plan* plan, const Variables& roots, Clearing clearing,
                          const Schedule& forward) {
  if (fits(plan)) return;
  int64_t least = plan->arena_bytes;
  for (const Moment steady_since : {Moment{0}, now()}) {
    if (steady_since > 0 && !forward.pattern().saved.empty()) break;  // the weights are being trained
    const std::shared_ptr<Plan> alone = compile(&forward, nullptr, steady_since, plan->options);
    least = std::max(least, arena_of(alone));
    if (!alone || clearing == Clearing::all) continue;
    for (const CgVariablePtr& root : roots) {
      if (root->parent() && root->parent()->need_grad())
        least = std::max(least, backward_need(root, forward, results_of(*alone, forward), plan->options));
    }
  }
  refuse_budget(*plan, least);
}

void check_backward_budget(const Plan* plan) {
  if (!fits(plan)) refuse_budget(*plan, plan->arena_bytes);
}

}  // namespace nbla::exec::plan
