#include "exec/plan/planned_head.hpp"

#include "core/host.hpp"
#include "exec/interpreter.hpp"

namespace nbla::exec::plan {
namespace {

// The variables from which a walk finds the first `count` nodes of the whole pass, in the same order.
Variables roots_of_head(const Variables& roots, const Schedule& whole, int count) {
  PointerIndex head;
  for (int task = 0; task < count; ++task) head.insert(&whole.node(task));
  const auto is_in_head = [&](const CgVariable& x) {
    return x.parent() && head.find(x.parent().get()) != PointerIndex::absent;
  };
  Variables found;
  bool has_left_head = false;
  for (const CgVariablePtr& root : roots) {
    if (is_in_head(*root)) {
      found.push_back(root);
    } else if (root->parent() && !std::exchange(has_left_head, true)) {
      walk({root}, [&](const CgFunction& node, int i) {
        if (node.input(i) && is_in_head(*node.input(i))) found.push_back(node.connected_input(i));
        return node.input(i) && !is_in_head(*node.input(i));
      });
    }
  }
  return found;
}

}  // namespace

Pass plan_head(const Variables& roots, Clearing clearing, const Schedule& whole) {
  int count = 0;
  while (count < whole.size() && whole.node(count).op()->kind() != Op::Kind::value_shaped) ++count;
  if (count == 0 || count == whole.size() || settings().mode == Mode::off) return {};
  // A deferred or kept value would belong to a backward pass that the head does not see, and a budget is for
  // the whole pass.
  const Pattern& pattern = whole.pattern();
  if (!pattern.saved.empty() || std::ranges::any_of(pattern.operands, &Pattern::SlotUse::is_kept) ||
      memory_budget() > 0) {
    return {};
  }
  const Variables head_roots = roots_of_head(roots, whole, count);
  const auto head = std::make_shared<Schedule>(Schedule::forward(head_roots, clearing));
  const Pass planned = plan_forward(head_roots, clearing, *head);
  if (!planned) return {};
  return [planned, head, &whole] {
    planned();
    for (int task = head->size(); task < whole.size(); ++task) {
      check_interrupt();
      whole.node(task).refresh();
      interpret_forward(whole.node(task));
      for (const Place place : whole.drops_after(task)) whole.array(place)->clear();
    }
  };
}

}  // namespace nbla::exec::plan
