#include "exec/plan/rebuilt_graphs.hpp"

#include <mutex>

#include "exec/plan/derived.hpp"
#include "exec/plan/plan_cache.hpp"
#include "exec/plan/planner.hpp"
#include "exec/plan/run.hpp"

namespace nbla::exec::plan {
namespace {

// A program with a few graphs, as for training and validation, never pays for looking up their forms.
constexpr int most_unshared_graphs = 16;
constexpr size_t most_models = 4;
// Room for a few hundred plans of a few hundred functions.
constexpr CacheLimits limits{.least_plans = 1, .most_plans = 1024, .most_bytes = 64 << 20};
// Planning costs up to ten interpreted steps, so a form whose plan was dropped waits about as long for
// another.
constexpr int calls_before_planning_again = 8;
constexpr size_t most_counted_forms = 1 << 14;

// Schedules with equal forms do the same to their arrays, whichever graphs they come from.
struct GraphForm {
  std::vector<Pattern> patterns;  // without the numbers that tell the nodes of two graphs apart
  std::string functions;
  Options options;

  bool operator==(const GraphForm&) const = default;
};

struct HashOfForm {
  size_t operator()(const GraphForm& form) const {
    return std::hash<std::string>()(form.functions) + form.patterns[0].drops.size();
  }
};

// False if the node is more than its op's arguments say, or its plan would hold a device's resources.
bool add_function(const CgFunction& node, Fingerprint& functions) {
  if (node.opaque() || !node.op()->argument_struct() || node.target().device) return false;
  // By name and not by address, so that a form has the same hash in a process that resumes the run.
  functions.add(static_cast<int64_t>(std::hash<std::string_view>()(node.op()->info().class_name)));
  functions.add(node.op()->arguments());
  functions.add(node.target().half);
  functions.add(node.updates().size());
  functions.add(node.input_count());
  functions.add(node.visible_outputs());
  for (int i = 0; i < node.input_count(); ++i) {
    const std::optional<DType> dtype = node.input_dtype(i);
    functions.add(dtype ? static_cast<int64_t>(*dtype) : none);
    functions.add(node.input_types()[i].type());
  }
  for (const Value& output : node.output_types()) functions.add(output.type());
  return true;
}

std::optional<GraphForm> form_of(const Schedule* forward, const Schedule* backward, const Options& options) {
  const Schedule& first = forward ? *forward : *backward;
  Fingerprint functions;
  for (int task = 0; task < first.size(); ++task) {
    if (!add_function(first.node(task), functions)) return std::nullopt;
  }
  GraphForm form{{first.pattern()}, {}, options};
  if (forward && backward) {
    // The backward pass has the same nodes. What is left to say is which arrays the two passes share.
    form.patterns.push_back(backward->pattern());
    PointerIndex buffers;
    for (int slot = 0; slot < forward->slot_count(); ++slot)
      buffers.insert(forward->array({slot})->buffer().get());
    for (int slot = 0; slot < backward->slot_count(); ++slot) {
      functions.add(forward->number_of(backward->slot(slot)));
      if (backward->buffer_of({slot, true}) != none)
        functions.add(buffers.find(backward->array({slot, true})->buffer().get()));
    }
  }
  for (Pattern& pattern : form.patterns) {
    for (Pattern::Task& task : pattern.tasks) task.setup_number = 0;
  }
  form.functions = functions.bytes();
  return form;
}

// An estimate, from the largest parts.
int64_t bytes_of(const GraphForm& form, const Plan* plan) {
  size_t bytes = form.functions.size();
  for (const Pattern& pattern : form.patterns)
    bytes += 2 * pattern.operands.size() * sizeof(Pattern::SlotUse);
  if (!plan) return static_cast<int64_t>(bytes);
  constexpr size_t bytes_of_op = 512;  // that of a joined chain, with its parts
  bytes += plan->calls.size() * (sizeof(KernelCall) + bytes_of_op) + plan->buffers.size() * sizeof(Buffer) +
           plan->replay_steps.size() * (sizeof(Step) + bytes_of_op) +
           plan->ports.size() * (sizeof(BufferView) + 2 * sizeof(Load));
  for (const auto& [buffer, constant] : plan->constants) bytes += sizeof constant + constant.storage.bytes();
  return static_cast<int64_t>(bytes);
}

}  // namespace

// Inputs may be trained too, but those come early in the forward pass.
VariablePtr last_parameter(const Schedule& schedule) {
  for (int step = 0; step < schedule.size(); ++step) {
    const CgFunction& node = schedule.node(schedule.pattern().backward ? step : schedule.size() - 1 - step);
    for (int i = node.input_count() - 1; i >= 0; --i) {
      const CgVariable* x = node.input(i);
      if (x && !x->parent() && x->need_grad()) return x->variable();
    }
  }
  return nullptr;
}

class RebuiltGraphs {
 public:
  struct Master {
    std::shared_ptr<const Plan> plan;  // null if the form cannot be planned; it never runs
    std::shared_ptr<std::atomic<int>> misses = std::make_shared<std::atomic<int>>(0);
  };

  std::optional<Master> find(const GraphForm& form) {
    const std::lock_guard lock(mutex_);
    const Master* master = masters_.find(form);
    return master ? std::optional(*master) : std::nullopt;
  }

  // Counts a call that found no plan.
  bool is_due(const GraphForm& form) {
    const std::lock_guard lock(mutex_);
    if (calls_to_wait_.size() > most_counted_forms) calls_to_wait_.clear();
    int& calls = calls_to_wait_.try_emplace(HashOfForm()(form), 1).first->second;
    if (calls-- > 0) return false;
    calls = calls_before_planning_again;
    return true;
  }

  void insert(GraphForm form, const Master& master) {
    const int64_t bytes = bytes_of(form, master.plan.get());
    const std::lock_guard lock(mutex_);
    masters_.insert(std::move(form), master, bytes);
  }

  GraphCounts counts() {
    const std::lock_guard lock(mutex_);
    GraphCounts result{count, calls_to_wait_};
    for (const auto& item : masters_.items()) result.calls_to_wait[HashOfForm()(item.key)] = 0;
    return result;
  }

  RebuiltGraphs(const VariablePtr& last, GraphCounts earlier)
      : parameter(last), count(earlier.graphs), calls_to_wait_(std::move(earlier.calls_to_wait)) {}

  std::weak_ptr<Variable> parameter;
  int64_t count;  // of the graphs

 private:
  std::mutex mutex_;
  PlanCache<GraphForm, Master, HashOfForm> masters_{limits};
  std::map<size_t, int> calls_to_wait_;
};

namespace {

std::mutex models_mutex;

// The last used comes first.
std::list<std::shared_ptr<RebuiltGraphs>>& live_models() {
  static auto& models = *new std::list<std::shared_ptr<RebuiltGraphs>>;
  models.remove_if([](const auto& graphs) { return graphs->parameter.expired(); });
  return models;
}

VariablePtr parameter_of(const std::shared_ptr<RebuiltGraphs>& graphs) { return graphs->parameter.lock(); }

void add_model(const VariablePtr& parameter, GraphCounts counts) {
  auto& models = live_models();
  models.push_front(std::make_shared<RebuiltGraphs>(parameter, std::move(counts)));
  if (models.size() > most_models) models.pop_back();
}

}  // namespace

GraphCounts graph_counts(const VariablePtr& parameter) {
  const std::lock_guard lock(models_mutex);
  auto& models = live_models();
  const auto found = std::ranges::find(models, parameter, parameter_of);
  return found == models.end() ? GraphCounts() : (*found)->counts();
}

void set_graph_counts(const VariablePtr& parameter, GraphCounts counts) {
  const std::lock_guard lock(models_mutex);
  live_models().remove_if([&](const auto& graphs) { return parameter_of(graphs) == parameter; });
  if (counts.graphs > 0) add_model(parameter, std::move(counts));
}

// New parameters start with no plans, so a seeded program gives the same bits whatever ran before it.
std::shared_ptr<RebuiltGraphs> count_new_graph(const Schedule& schedule, bool at_once) {
  const VariablePtr parameter = last_parameter(schedule);
  if (!parameter) return nullptr;
  const std::lock_guard lock(models_mutex);
  auto& models = live_models();
  const auto found = std::ranges::find(models, parameter, parameter_of);
  if (found != models.end()) {
    models.splice(models.begin(), models, found);
  } else {
    add_model(parameter, {});
  }
  models.front()->count += !schedule.pattern().backward;
  return at_once || models.front()->count > most_unshared_graphs ? models.front() : nullptr;
}

BorrowedPlan borrow_plan(RebuiltGraphs& graphs, const Schedule* forward, const Schedule* backward,
                         const Options& options, bool at_once) {
  std::optional<GraphForm> form = form_of(forward, backward, options);
  if (!form) return {};
  std::optional<RebuiltGraphs::Master> master = graphs.find(*form);
  if (master && !master->plan) return {};
  const bool keeps_apart = master && *master->misses >= most_misses;
  const bool is_joint = master && !master->plan->deferred.empty();
  const bool serves = master && guards_hold(*master->plan, forward ? *forward : *backward);
  if (!serves && !at_once && !graphs.is_due(*form)) return {};
  if (!serves || (keeps_apart && is_joint)) {
    if (!master) master.emplace();
    master->plan = compile(forward, keeps_apart ? nullptr : backward, 0, options);
    graphs.insert(std::move(*form), *master);
    if (!master->plan) return {};
    count_plan();
  }
  const auto copy = std::make_shared<Plan>(*master->plan);
  if (!copy->deferred.empty()) copy->backward_pattern = backward->pattern();
  return {copy, master->misses};
}

}  // namespace nbla::exec::plan
