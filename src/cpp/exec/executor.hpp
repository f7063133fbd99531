// What programs call: building a node, forward and backward.
#pragma once

#include "core/guarded.hpp"
#include "exec/interpreter.hpp"
#include "graph/gradient.hpp"

namespace nbla::exec {

// The state that decides how calls behave. As in nnabla, there is one for the whole process.
struct Settings {
  core::Guarded<ContextPtr> context{std::make_shared<Context>()};
  std::atomic<bool> auto_forward = false;
  std::atomic<bool> no_grad = false;
  std::atomic<bool> recompute = false;
};
Settings& settings();

// Adds a node. It also runs under auto-forward, or if `imperative`; then it is not kept as the outputs'
// parent.
Variables call(OpPtr op, const Variables& inputs, NodeOptions options, bool imperative = false);

// The program is letting go of a result that auto-forward computed. Its values are cleared unless something
// else can reach them, or a backward pass would read them.
void let_go(const CgVariablePtr& result);

void forward(const Variables& roots, Clearing clearing, const Hooks& hooks = {});

// With no seed, the root's own gradient is used.
void backward(const CgVariablePtr& root, NdArrayPtr seed, bool clear_buffer, const Hooks& hooks = {});

// graph::gradient, with nodes made by `call`.
Variables grad(const Variables& outputs, const Variables& seeds, const Variables& inputs,
               const CustomRule& custom_rule);

// One node by itself, with no clearing. A repeat keeps the last random draw, and updates no state.
void forward_alone(CgFunction& node, bool repeat = false);
void backward_alone(const CgFunctionPtr& node, const Flags& accumulate);

}  // namespace nbla::exec
