#include "nbla/computation_graph/computation_graph.hpp"

#include "exec/executor.hpp"

namespace nbla {

void forward_all(const vector<CgVariablePtr>& variables, bool clear_buffer, bool clear_no_need_grad,
                 const function_hook_type& pre_hook, const function_hook_type& post_hook) {
  const graph::Variables roots(variables.begin(), variables.end());
  NBLA_REQUIRE(!roots.contains(nullptr), "forward_all: variables must hold no null");
  using enum exec::Clearing;
  exec::forward(roots,
                clear_buffer         ? all
                : clear_no_need_grad ? all_but_saved
                                     : nothing,
                {pre_hook, post_hook});
}

OpOutputs connect(const CgFunctionPtr& function, const vector<CgVariablePtr>& inputs, int n_outputs,
                  const vector<NdArrayPtr>& inplace_outputs, bool execute) {
  NBLA_REQUIRE(function, "connect: expected a CgFunction, got null");
  const graph::Variables outputs =
      CgFunction::connect(function->op(), {inputs.begin(), inputs.end()},
                          {.context = function->context(), .outputs = n_outputs, .targets = inplace_outputs});
  if (execute) exec::forward_alone(*outputs[0]->parent());
  return OpOutputs(outputs.begin(), outputs.end());
}

namespace {

CgVariablePtr shared(CgVariable& root, const char* method) {
  NBLA_REQUIRE(root.parent(), "{}: the variable is not the output of a function", method);
  return root.shared_from_this();
}

const Function& required_function(const FunctionPtr& function) {
  NBLA_REQUIRE(function, "a CgFunction must be made from a Function, got null");
  return *function;
}

}  // namespace

void CgVariable::forward(bool clear_buffer, bool clear_no_need_grad, unordered_set<CgFunctionPtr>* visited,
                         const function_hook_type& pre_hook, const function_hook_type& post_hook) {
  const CgVariablePtr root = shared(*this, "forward");
  forward_all({root}, clear_buffer, clear_no_need_grad, pre_hook, post_hook);
  if (!visited) return;
  for (CgFunctionPtr& node : graph::walk({root}).nodes) visited->insert(std::move(node));
}

void CgVariable::backward(NdArrayPtr grad, bool clear_buffer,
                          const vector<CommunicatorBackwardCallbackPtr>& communicator_callbacks,
                          const function_hook_type& pre_hook, const function_hook_type& post_hook) {
  NBLA_REQUIRE(communicator_callbacks.empty(), "backward: communicator_callbacks must be empty");
  const SyncedArray& own = *slot_->grad()->buffer();
  if (!grad && own.holds_nothing() && !own.zeroing()) {
    grad = NdArray::create(shape());
    grad->fill(1);
  }
  exec::backward(shared(*this, "backward"), std::move(grad), clear_buffer, {pre_hook, post_hook});
}

CgVariablePtr CgVariable::create_deep_copy(const Context&, bool copy_grad) const {
  const auto copy = make_shared<CgVariable>(shape(), need_grad());
  copy->slot_->data()->assign(slot_->data()->read());
  if (copy_grad && !slot_->grad()->buffer()->holds_nothing())
    copy->slot_->grad()->assign(slot_->grad()->read());
  return copy;
}

CgFunction::CgFunction(const FunctionPtr& function)
    : op_(required_function(function).op()),
      context_(make_shared<Context>(function->context())),
      derived_(false) {}

FunctionPtr CgFunction::function() const { return make_shared<Function>(op_, *context_); }

vector<CgVariablePtr> CgFunction::inputs() const {
  vector<CgVariablePtr> variables;
  for (int i = 0; i < visible_inputs(); ++i) {
    if (connected_input(i)) variables.push_back(connected_input(i));
  }
  return variables;
}

vector<CgVariablePtr> CgFunction::outputs() {
  vector<CgVariablePtr> variables;
  for (int i = 0; i < visible_outputs(); ++i) variables.push_back(output(i));
  return variables;
}

}  // namespace nbla
