// Turns a graph from quantisation-aware training into a quantised model.
#pragma once

#include "model/graph.hpp"

namespace nbla::model {

// Weights that are quantised and dequantised become arrays of bytes. If there are any, the rounding of the
// activations is spelled out as the pass `levels` finds it. No element changes its value.
void store_levels(ModelGraph& graph, std::vector<Tensor>& arrays);

}  // namespace nbla::model
