#include "graph/walk.hpp"

namespace nbla::graph {

Walk walk(const Variables& roots, FunctionRef<bool(const CgFunction&, int)> follow) {
  struct Frame {
    const CgFunctionPtr* node;
    int next_input;
  };
  Walk result;
  std::vector<Frame> stack;
  const auto enter = [&](const CgVariable& variable) {
    if (variable.parent() && result.seen.insert_new(variable.parent().get()))
      stack.push_back({&variable.parent(), 0});
  };
  for (const CgVariablePtr& root : roots) {
    enter(*root);
    while (!stack.empty()) {
      const CgFunctionPtr& node = *stack.back().node;
      const int input = stack.back().next_input++;
      if (input == node->input_count()) {
        result.nodes.push_back(node);
        stack.pop_back();
      } else if (node->connected_input(input) && follow(*node, input)) {
        enter(*node->connected_input(input));
      }
    }
  }
  return result;
}

Walk walk(const Variables& roots, Follow follow) {
  return walk(roots, [follow](const CgFunction& node, int input) {
    if (follow == Follow::connected_inputs) return true;
    const CgVariable* x = node.input(input);
    return x &&
           (follow == Follow::active_inputs || (x->need_grad() && node.op()->info().differentiable(input)));
  });
}

}  // namespace nbla::graph
