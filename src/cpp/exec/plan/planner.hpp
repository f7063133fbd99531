// Decides which calls get a plan, and keeps the plans.
#pragma once

#include "exec/gradient_watch.hpp"
#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

enum class Mode { off, automatic, always };

struct Settings {
  Mode mode = Mode::automatic;
  Options options;
};
Settings& settings();

// A cap on the budget for the calling thread alone, or 0 for none. Gives the one that it replaces.
int64_t exchange_thread_budget(int64_t bytes);
// What holds for the calling thread: the lesser of its own budget and that of the settings.
int64_t memory_budget();

// A pass that is ready to run; empty if the interpreter is to run it. Making one changes no array.
using Pass = std::function<void()>;

// Starts fetching what the last planned forward pass from these roots looked at before its first kernel.
void prefetch_forward(const Variables& roots);

Pass plan_forward(const Variables& roots, Clearing clearing, const Schedule& schedule);
Pass plan_backward(const CgVariablePtr& root, bool clear, const Schedule& schedule,
                   const GradientWatch& watch);

// How many plans have been made in this process.
int64_t plans_made();
void count_plan();

// The plan that `root` gets with these flags, made afresh, with the schedules that it was made for.
struct PlanDraft {
  Schedule forward;
  std::optional<Schedule> backward;
  std::shared_ptr<Plan> plan;
};
PlanDraft draft_plan(const CgVariablePtr& root, Clearing clearing);
// The flags of the last forward pass from `root`; before any, the usual ones for training or for inference.
Clearing likely_clearing(const CgVariable& root);

}  // namespace nbla::exec::plan
