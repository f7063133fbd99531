#include "exec/plan/planner.hpp"

#include "exec/plan/graph_prefetcher.hpp"
#include "exec/plan/least_budget.hpp"
#include "exec/plan/plan_cache.hpp"
#include "exec/plan/rebuilt_graphs.hpp"
#include "exec/plan/resuming.hpp"
#include "exec/plan/rounding.hpp"
#include "exec/plan/run.hpp"

namespace nbla::exec::plan {
namespace {

std::atomic<int64_t> plan_count = 0;

// What is known about one kind of call on a root.
struct Entry {
  Clearing clearing = Clearing::nothing;
  std::optional<Moment> last_call = std::nullopt;
  std::shared_ptr<Plan> plan = nullptr;
  Precision precision = Precision::float32;  // of the plan
  bool was_reused = false;
  bool unplannable = false;
  bool provisional = false;  // the plan serves the first call alone
  GraphPrefetcher prefetcher = {};

  // The root whose backward(clear_buffer=True) is expected to follow, and how often in a row that went wrong.
  std::weak_ptr<CgVariable> backward_root = {};
  std::shared_ptr<std::atomic<int>> misses = std::make_shared<std::atomic<int>>(0);
};
using EntryPtr = std::shared_ptr<Entry>;

// A root has so few patterns that comparing them in turn is quickest.
struct HashOfPattern {
  size_t operator()(const Pattern& pattern) const { return pattern.backward; }
};

// The calls that a root has seen. It lives on the root's function, and dies with the graph.
using History = PlanCache<Pattern, EntryPtr, HashOfPattern>;
constexpr size_t most_entries = 6;

History& history_of(CgFunction& node) {
  if (!node.plans) node.plans = std::make_shared<History>(CacheLimits{.most_plans = most_entries});
  return *static_cast<History*>(node.plans.get());
}

EntryPtr entry_for(CgFunction& node, const Schedule& schedule) {
  History& history = history_of(node);
  if (const EntryPtr* known = history.find(schedule.pattern())) return *known;
  // The older plans may never run again, so they give up their copies of the weights.
  for (const History::Item& older : history.items()) {
    const std::shared_ptr<Plan>& plan = older.value->plan;
    if (plan && !plan->running) plan->kept.clear();
  }
  return history.insert(schedule.pattern(), std::make_shared<Entry>());
}

const Entry* last_forward_entry(CgFunction& node) {
  for (const History::Item& item : history_of(node).items()) {
    if (!item.key.backward) return item.value.get();
  }
  return nullptr;
}

// Peak memory includes the first step, so a graph does not wait for its second run if it is asked to save
// memory, or if it is so large that planning costs little beside running it.
bool is_worth_planning_at_once(const Schedule& schedule) {
  constexpr int64_t elements_per_node = 100'000, elements_in_all = 16'000'000;
  int64_t elements = 0;
  bool recomputes = false;
  for (int task = 0; task < schedule.size(); ++task) {
    elements += std::min(schedule.node(task).output_slot(0)->shape().count(), elements_in_all);
    recomputes |= schedule.output(task, 0).recompute;
  }
  return settings().mode == Mode::always || memory_budget() > 0 || recomputes ||
         elements >= std::min(elements_per_node * schedule.size(), elements_in_all);
}

Options current_options() {
  Options options = settings().options;
  options.budget = memory_budget();
  options.isa = active_isa();
  options.disabled_passes |= forbidden_passes();
  return options;
}

Schedule usual_backward(const CgVariablePtr& root) {
  return Schedule::backward(root, std::make_shared<Variable>(root->shape()), true);
}

// Weights are expected to stay as they are if nothing is set up to train them, or if they have since the last
// call.
Moment steady_since(const Schedule& forward, Clearing clearing, bool trains,
                    std::optional<Moment> last_call) {
  if (trains) return 0;
  const bool inference = clearing == Clearing::all || !forward.node(forward.size() - 1).need_grad();
  return inference ? now() : last_call.value_or(0);
}

// The backward pass that is to be planned together with a forward pass.
std::optional<Schedule> expected_backward(const Entry& entry, const Schedule& forward) {
  const CgVariablePtr root = entry.backward_root.lock();
  if (forward.pattern().saved.empty() || !root || !root->parent() || *entry.misses >= most_misses)
    return std::nullopt;
  return usual_backward(root);
}

// A graph's first call takes the plan of earlier graphs of its form, if that fits the budget.
void borrow_for(Entry& entry, const Schedule& schedule, bool at_once) {
  const std::shared_ptr<RebuiltGraphs> graphs = count_new_graph(schedule, at_once);
  if (!graphs) return;
  const bool is_forward = !schedule.pattern().backward;
  const std::optional<Schedule> backward = is_forward ? expected_backward(entry, schedule) : std::nullopt;
  const Options options = current_options();
  BorrowedPlan borrowed =
      is_forward ? borrow_plan(*graphs, &schedule, backward ? &*backward : nullptr, options, at_once)
                 : borrow_plan(*graphs, nullptr, &schedule, options, at_once);
  if (!borrowed.plan || (options.budget > 0 && borrowed.plan->arena_bytes > options.budget)) return;
  entry.plan = std::move(borrowed.plan);
  entry.misses = std::move(borrowed.misses);
  entry.provisional = is_forward && steady_since(schedule, entry.clearing, !schedule.pattern().saved.empty(),
                                                 std::nullopt) > 0;
}

// Makes the entry's plan if it is due, and says whether there is one to run.
bool prepare(Entry& entry, const Schedule& schedule, FunctionRef<std::shared_ptr<Plan>()> make) {
  if (std::exchange(entry.provisional, false)) entry.plan = nullptr;
  if (entry.last_call && !entry.was_reused) {
    entry.was_reused = !note_second_call(schedule, *entry.last_call);
    if (!entry.was_reused) {
      entry.last_call.reset();
      entry.plan = nullptr;
    }
  }
  const bool at_once = !entry.last_call && note_first_call(schedule, entry.clearing);
  if (!entry.last_call && settings().mode == Mode::automatic) borrow_for(entry, schedule, at_once);
  if (entry.plan && (entry.plan->options != current_options() || !guards_hold(*entry.plan, schedule)))
    entry.plan = nullptr;
  if (!entry.plan && !entry.unplannable &&
      (entry.last_call || at_once || is_worth_planning_at_once(schedule))) {
    entry.plan = make();
    // The first call shows which dtypes a host's ops write, so the second may succeed.
    entry.unplannable = !entry.plan && entry.last_call;
    if (entry.plan && !schedule.pattern().backward) entry.prefetcher = {schedule, *entry.plan};
    if (entry.plan) count_plan();
  }
  entry.last_call = now();
  return entry.plan && !entry.plan->running;
}

// The run whose deferred values a backward pass would read or drop.
std::shared_ptr<Run> waiting_run(const Schedule& backward) {
  for (int slot = 0; slot < backward.slot_count(); ++slot) {
    if (auto run = std::dynamic_pointer_cast<Run>(backward.slot(slot).data()->buffer()->recipe())) return run;
  }
  return nullptr;
}

thread_local int64_t thread_budget = 0;

}  // namespace

Settings& settings() {
  static Settings instance;
  return instance;
}

int64_t exchange_thread_budget(int64_t bytes) { return std::exchange(thread_budget, bytes); }

int64_t memory_budget() {
  const int64_t shared = settings().options.budget;
  return shared && thread_budget ? std::min(shared, thread_budget) : std::max(shared, thread_budget);
}

void count_plan() { ++plan_count; }

int64_t plans_made() { return plan_count; }

void prefetch_forward(const Variables& roots) {
  if (roots.empty() || !roots.back()->parent() || !roots.back()->parent()->plans) return;
  if (const Entry* last = last_forward_entry(*roots.back()->parent())) last->prefetcher.prefetch();
}

Pass plan_forward(const Variables& roots, Clearing clearing, const Schedule& schedule) {
  if (settings().mode == Mode::off || schedule.size() == 0) return {};
  const EntryPtr entry = entry_for(schedule.node(schedule.size() - 1), schedule);
  entry->clearing = clearing;
  if (!entry->last_call) {
    const auto trained = std::ranges::find_if(
        roots, [](const CgVariablePtr& root) { return root->parent() && root->parent()->need_grad(); });
    if (trained != roots.end()) entry->backward_root = *trained;
  }
  const Precision precision = precision_for(schedule, clearing);
  if (std::exchange(entry->precision, precision) != precision) entry->plan = nullptr;
  // Only a plan rounds, and the first call must give what the later ones will.
  if (precision != Precision::float32 && !entry->last_call) entry->last_call = now();
  const bool ready = prepare(*entry, schedule, [&] {
    const bool saves = !schedule.pattern().saved.empty();
    const std::optional<Schedule> backward = expected_backward(*entry, schedule);
    Moment steady = steady_since(schedule, clearing, saves, entry->last_call);
    // Packed weights take time to make and as much memory again, which a graph that runs once never earns
    // back.
    entry->provisional = steady > 0 && !entry->last_call && settings().mode != Mode::always;
    if (entry->provisional) steady = 0;
    const auto plan = precision != Precision::float32
                          ? compile_rounded(schedule, current_options(), precision)
                          : compile(&schedule, backward ? &*backward : nullptr, steady, current_options());
    check_forward_budget(plan.get(), roots, clearing, schedule);
    return plan;
  });
  if (!ready) return {};
  const auto run = std::make_shared<Run>(entry->plan);
  run->on_outcome = [weak = std::weak_ptr(entry)](Run::Outcome outcome, const CgVariablePtr& root) {
    const EntryPtr planned = weak.lock();
    if (!planned) return;
    if (outcome == Run::Outcome::other_backward) planned->backward_root = root;
    if (outcome == Run::Outcome::as_planned) *planned->misses = 0;
    if (outcome == Run::Outcome::replayed) ++*planned->misses;
    if (outcome == Run::Outcome::other_backward || *planned->misses >= most_misses) planned->plan = nullptr;
  };
  return [run, &schedule] { run->execute(schedule); };
}

Pass plan_backward(const CgVariablePtr& root, bool clear, const Schedule& schedule,
                   const GradientWatch& watch) {
  if (settings().mode == Mode::off || schedule.size() == 0) return {};
  if (const std::shared_ptr<Run> run = waiting_run(schedule)) {
    if (run->continues_with(schedule)) {
      run->on_outcome(Run::Outcome::as_planned, nullptr);
      return [run, &schedule, &watch] { run->execute(schedule, watch); };
    }
    run->on_outcome(Run::Outcome::other_backward, clear ? root : nullptr);
    run->materialize();
  }
  // A graph that has had no forward pass was run by auto-forward. Its values are all there already, and it is
  // likely to be built anew for the next step.
  const bool seen = static_cast<bool>(root->parent()->plans);
  if (!seen && settings().mode != Mode::always) {
    history_of(*root->parent());
    return {};
  }
  const EntryPtr entry = entry_for(*root->parent(), schedule);
  const bool ready = prepare(*entry, schedule, [&] {
    const auto plan = compile(nullptr, &schedule, 0, current_options());
    check_backward_budget(plan.get());
    return plan;
  });
  if (!ready) return {};
  return [plan = entry->plan, &schedule, &watch] { Run(plan).execute(schedule, watch); };
}

Clearing likely_clearing(const CgVariable& root) {
  if (const Entry* last = last_forward_entry(*root.parent())) return last->clearing;
  return root.need_grad() ? Clearing::all_but_saved : Clearing::all;
}

PlanDraft draft_plan(const CgVariablePtr& root, Clearing clearing) {
  PlanDraft draft{Schedule::forward({root}, clearing), std::nullopt, nullptr};
  const bool saves = !draft.forward.pattern().saved.empty();
  if (saves) draft.backward = usual_backward(root);
  const Precision precision = precision_for(draft.forward, clearing);
  draft.plan = precision != Precision::float32
                   ? compile_rounded(draft.forward, current_options(), precision)
                   : compile(&draft.forward, saves ? &*draft.backward : nullptr,
                             steady_since(draft.forward, clearing, saves, std::nullopt), current_options());
  check_forward_budget(draft.plan.get(), {root}, clearing, draft.forward);
  return draft;
}

}  // namespace nbla::exec::plan
