#include "exec/plan/resuming.hpp"

#include <map>
#include <mutex>

#include "exec/plan/rebuilt_graphs.hpp"

namespace nbla::exec::plan {
namespace {

struct ModelHistory {
  bool plans_at_once = false;
  bool reuses_graphs = false;
  uint64_t training_graphs = 0;
  Moment checkpointed_at = 0;
};

struct ModelHistories {
  std::mutex mutex;
  std::map<std::weak_ptr<Variable>, ModelHistory, std::owner_less<>> by_parameter;
  size_t size_after_pruning = 0;

  ModelHistory& of(const VariablePtr& parameter) {
    if (by_parameter.size() > 2 * size_after_pruning) {
      std::erase_if(by_parameter, [](const auto& entry) { return entry.first.expired(); });
      size_after_pruning = by_parameter.size();
    }
    return by_parameter[parameter];
  }
};

ModelHistories& histories() {
  static auto& instance = *new ModelHistories;  // never freed, since graphs may outlive static objects
  return instance;
}

// A saved history is `plans_at_once`, `training_graphs`, the number of all graphs, and then pairs of a form's
// hash and its calls to wait.
constexpr size_t header_size = 3;

}  // namespace

bool note_first_call(const Schedule& schedule, Clearing clearing) {
  const VariablePtr parameter = last_parameter(schedule);
  if (!parameter) return false;
  const std::lock_guard lock(histories().mutex);
  ModelHistory& history = histories().of(parameter);
  if (clearing == Clearing::all) return false;
  history.training_graphs += !schedule.pattern().backward;
  return history.plans_at_once;
}

bool note_second_call(const Schedule& schedule, Moment first_call) {
  const VariablePtr parameter = last_parameter(schedule);
  if (!parameter) return false;
  const std::lock_guard lock(histories().mutex);
  ModelHistory& history = histories().of(parameter);
  if (!history.plans_at_once && first_call < history.checkpointed_at) return true;
  history.reuses_graphs = true;
  return false;
}

std::vector<uint64_t> save_history(const VariablePtr& parameter) {
  const std::lock_guard lock(histories().mutex);
  if (!histories().by_parameter.contains(parameter)) return {};
  ModelHistory& history = histories().of(parameter);
  history.plans_at_once |= history.reuses_graphs || history.training_graphs == 1;  // an only graph is reused
  history.checkpointed_at = now();
  if (history.plans_at_once) return {true, 0, 0};
  const GraphCounts counts = graph_counts(parameter);
  std::vector<uint64_t> numbers{false, history.training_graphs, static_cast<uint64_t>(counts.graphs)};
  for (const auto& [hash, calls] : counts.calls_to_wait) {
    numbers.push_back(hash);
    numbers.push_back(static_cast<uint64_t>(calls));
  }
  return numbers;
}

void restore_history(const VariablePtr& parameter, const std::vector<uint64_t>& numbers) {
  const std::lock_guard lock(histories().mutex);
  if (numbers.size() < header_size) {
    if (histories().by_parameter.contains(parameter)) histories().of(parameter) = {.checkpointed_at = now()};
    return set_graph_counts(parameter, {});
  }
  histories().of(parameter) = {numbers[0] != 0, false, numbers[1], now()};
  GraphCounts counts{static_cast<uint32_t>(numbers[2])};
  for (size_t i = header_size; i + 1 < numbers.size(); i += 2)
    counts.calls_to_wait[numbers[i]] = static_cast<uint8_t>(numbers[i + 1]);
  set_graph_counts(parameter, std::move(counts));
}

}  // namespace nbla::exec::plan
