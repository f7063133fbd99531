// What programs call: building a node, forward and backward.
#pragma once

#include "exec/interpreter.hpp"
#include "graph/gradient.hpp"

namespace nbla::exec {

// What decides how a call behaves.
struct Settings {
  ContextPtr context;  // for nodes whose options name none
  bool auto_forward = false;
  bool no_grad = false;
  bool recompute = false;
};

// The settings of the C++ API. They hold for the whole process, unless a host keeps them.
Settings api_settings();
void set_api_settings(const Settings& settings);

// Python keeps settings for each thread, and extension modules follow those. Both functions return false on a
// thread that cannot ask the host.
struct HostSettings {
  bool (*get)(Settings&) = nullptr;
  bool (*set)(const Settings&) = nullptr;
};
HostSettings& host_settings();

// Adds a node. It also runs under auto-forward, or if `imperative`; then it is not kept as the outputs'
// parent.
Variables call(OpPtr op, const Variables& inputs, NodeOptions options, const Settings& settings,
               bool imperative = false);

// The program is dropping a result that auto-forward computed. Its values are cleared unless something
// else can reach them, or a backward pass would read them.
void release_result(const CgVariablePtr& result);

void forward(const Variables& roots, Clearing clearing, const Hooks& hooks = {});

// With no seed, the root's own gradient is used.
void backward(const CgVariablePtr& root, NdArrayPtr seed, bool clear_buffer, const Hooks& hooks = {});

// graph::gradient, with nodes made by `call`.
Variables grad(const Variables& outputs, const Variables& seeds, const Variables& inputs,
               const CustomRule& custom_rule, const Settings& settings);

// One node by itself, with no clearing. A repeat keeps the last random draw, and updates no state.
void forward_alone(CgFunction& node, bool repeat = false);
void backward_alone(const CgFunctionPtr& node, const Flags& accumulate);

}  // namespace nbla::exec
