#pragma once

#include "nbla/function.hpp"

namespace nbla {

// CgVariable::forward for several variables in one pass, so that what they share runs once.
void forward_all(const vector<CgVariablePtr>& variables, bool clear_buffer = false,
                 bool clear_no_need_grad = false, const function_hook_type& pre_hook = {},
                 const function_hook_type& post_hook = {});

// Adds a node with the op of `function`, and runs it if `execute`. nbla::functions is the shorter way.
//
//   connect(make_shared<CgFunction>(create_ReLU(ctx, false)), {x}, 1)[0]
OpOutputs connect(const CgFunctionPtr& function, const vector<CgVariablePtr>& inputs, int n_outputs = 1,
                  const vector<NdArrayPtr>& inplace_outputs = {}, bool execute = false);

}  // namespace nbla
