#include "exec/plan/graph_prefetcher.hpp"

#include <algorithm>

namespace nbla::exec::plan {

template <class T>
void GraphPrefetcher::add(const T* objects, size_t count) {
  constexpr uintptr_t line = 64;
  if (!objects) return;
  const uintptr_t begin = reinterpret_cast<uintptr_t>(objects), end = begin + count * sizeof(T);
  for (uintptr_t at = begin / line * line; at < end; at += line) lines_.push_back(at);
}

GraphPrefetcher::GraphPrefetcher(const Schedule& schedule, const Plan& plan) {
  for (int task = 0; task < schedule.size(); ++task) {
    const CgFunction& node = schedule.node(task);
    add(&node);
    add(node.op().get());
    for (int i = 0; i < node.input_count(); ++i) {
      add(&node.connected_input(i));
      add(node.input(i));
    }
    for (const Value& type : node.input_types()) add(type.node());
    for (const Value& type : node.output_types()) add(type.node());
  }
  for (int slot = 0; slot < schedule.slot_count(); ++slot) {
    add(&schedule.slot(slot));
    add(schedule.array({slot}).get());
    add(schedule.array({slot})->buffer().get());
  }
  for (const Load& load : plan.stages[0].loads) {
    add(&plan.ports.at(load.value));
    if (!load.derivation) continue;
    add(load.derivation.get());
    for (const Load& source : load.derivation->sources) add(&source.place);
  }
  std::ranges::sort(lines_);
  lines_.erase(std::ranges::unique(lines_).begin(), lines_.end());
  lines_.shrink_to_fit();
}

void GraphPrefetcher::prefetch() const {
  for (const uintptr_t line : lines_) __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
}

}  // namespace nbla::exec::plan
