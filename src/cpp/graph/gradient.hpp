// Gradients as more graph, which can be differentiated again.
#pragma once

#include <functional>

#include "graph/cg_function.hpp"

namespace nbla::graph {

// Makes a node and gives its outputs. The caller may run it at once.
using Connect = std::function<Variables(const OpPtr& op, const Variables& inputs)>;

// Users' own rules, which come before those of the ops.
struct CustomRule {
  std::function<bool(const CgFunctionPtr& node)> exists;
  // Gives a gradient, or null, for each connected input.
  std::function<Variables(const CgFunctionPtr& node, const Variables& output_gradients)> apply;
};

// The gradient of sum(outputs[i] * seeds[i]) for each of `inputs`, which are matched by their slots.
// Each result is a new variable, and computing it computes the outputs too.
Variables gradient(const Variables& outputs, const Variables& seeds, const Variables& inputs,
                   const Connect& connect, const CustomRule& custom_rule);

}  // namespace nbla::graph
