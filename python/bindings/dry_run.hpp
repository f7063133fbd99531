// What running a graph would give and cost, worked out from its types alone.
#pragma once

#include "graph/cg_function.hpp"

namespace nbla::python {

// That of its values; before it has any, the one that a forward pass will give it.
core::DType coming_dtype(const CgVariablePtr& variable);

// Of the node's matrix products and convolutions, in a forward pass.
double forward_flops(const CgFunction& node);

}  // namespace nbla::python
