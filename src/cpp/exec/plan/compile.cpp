#include "exec/plan/passes/batched_casts.hpp"
#include "exec/plan/passes/bfloat16_products.hpp"
#include "exec/plan/passes/half_roundings.hpp"
#include "exec/plan/passes/levels.hpp"
#include "exec/plan/passes/moments.hpp"
#include "exec/plan/passes/narrow_kernels.hpp"
#include "exec/plan/passes/narrow_weights.hpp"
#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/sparse_gradients.hpp"
#include "exec/plan/passes/tiles.hpp"
#include "exec/plan/passes/typed_storage.hpp"

namespace nbla::exec::plan {
namespace {

struct CompilerPass {
  const char* name;
  void (*rewrite)(Program&);  // null for those that are part of making the calls
  bool host_only = false;     // it makes steps that are shaped for the CPU's kernels and caches
};

constexpr bool host_only = true;
constexpr CompilerPass passes[] = {{"constants", fold_constants},
                                   {"simplify", simplify},
                                   {"levels", multiply_levels, host_only},
                                   {"activations", recognize_activations},
                                   {"layer_normalization", recognize_layer_normalization},
                                   {"rotary", recognize_rotary_embedding, host_only},
                                   {"attention", fuse_attention},
                                   {"float16_caches", read_float16_caches, host_only},
                                   {"weight_gradients", merge_weight_gradients},
                                   {"slice_gradients", merge_slice_gradients, host_only},
                                   {"sparse_gradients", keep_gradients_sparse, host_only},
                                   {"half_roundings", skip_half_roundings},
                                   {"sink_views", sink_views},
                                   {"fold_normalization", fold_normalization, host_only},
                                   {"epilogues", fuse_epilogues},
                                   {"narrow_weights", read_narrow_weights, host_only},
                                   {"bfloat16_products", multiply_in_bfloat16, host_only},
                                   {"pack_weights", pack_weights, host_only},
                                   {"moments", recognize_moments, host_only},
                                   {"recompute", recompute_values},
                                   {"half_casts", fuse_half_casts},
                                   {bfloat16_pass, save_in_bfloat16, host_only},
                                   {"batched_casts", batch_casts},
                                   {"chains", fuse_chains},
                                   {"layouts", nullptr},
                                   {"tiles", nullptr},
                                   {"in_place", nullptr},
                                   {"pairs", nullptr}};

bool is_enabled(std::string_view name, const Options& options) {
  return !(options.disabled_passes >> (std::ranges::find(passes, name, &CompilerPass::name) - passes) & 1);
}

// Taken before any pass has run, so that a replay does just what the interpreter would have.
void prepare_replay(const Trace& traced, Plan& plan) {
  const Program& program = traced.program;
  std::vector<int> results;
  for (const Deferred& array : traced.deferred) results.push_back(array.value);
  plan.replay_steps = steps_for(program.steps, results, program.types.size());
  std::vector<bool> needed(program.types.size());
  for (const int result : results) needed[result] = true;
  for (const Step& step : plan.replay_steps) {
    for (const int input : step.inputs) {
      if (input != none) needed[input] = true;
    }
  }
  for (const Stage& stage : program.stages) {
    std::vector<Load>& loads = plan.replay_loads.emplace_back();
    std::ranges::copy_if(stage.loads, std::back_inserter(loads),
                         [&](const Load& load) { return needed[load.value]; });
  }
}

}  // namespace

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  for (const CompilerPass& pass : passes) names.emplace_back(pass.name);
  return names;
}

void compile_program(Program& program, Plan& plan) {
  remove_dead_code(program);
  for (const CompilerPass& pass : passes) {
    if (!pass.rewrite || !is_enabled(pass.name, plan.options) || (pass.host_only && program.device)) continue;
    pass.rewrite(program);
    remove_dead_code(program);
  }
  assign_layouts(program, is_enabled("layouts", plan.options), plan);
  if (!plan.device && is_enabled("tiles", plan.options)) fuse_tiles(plan);
  const bool in_place = is_enabled("in_place", plan.options);
  fit_budget(plan, in_place);
  if (!plan.device && is_enabled("pairs", plan.options)) pair_calls(plan, in_place);
  schedule_releases(plan);
}

std::shared_ptr<Plan> compile(const Schedule* forward, const Schedule* backward, Moment steady_since,
                              const Options& options, const Foreseen& foreseen) {
  std::optional<Trace> traced = trace(forward, backward, steady_since, foreseen);
  if (!traced) return nullptr;
  auto plan = std::make_shared<Plan>();
  plan->options = options;
  if (!traced->deferred.empty()) {
    prepare_replay(*traced, *plan);
    plan->backward_pattern = backward->pattern();
  }
  plan->deferred = std::move(traced->deferred);
  plan->guards = std::move(traced->guards);
  if (traced->program.device && forward && backward && is_enabled(bfloat16_pass, options))
    permit_bfloat16_in_training(traced->program, *forward, *backward);
  compile_program(traced->program, *plan);
  return plan;
}

}  // namespace nbla::exec::plan
