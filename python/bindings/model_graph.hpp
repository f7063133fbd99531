// Model graphs at fixed sizes, for the writers of other formats. nbla/graph/model_graph.py shows them.
#pragma once

#include <vector>

#include "model/graph.hpp"
#include "ops/base/op.hpp"

namespace nbla::python {

bool is_formula(const ops::Op& op);

// Nodes whose arguments are all plain numbers.
struct FixedGraph {
  std::vector<model::Node> nodes;
  std::vector<ops::Types> types;  // of each node's outputs, hidden ones too
  std::vector<model::NodeOutput> results;
};

struct OptionalType {
  bool is_given = false;
  core::TensorType type;
};

// The conversions of the inputs, and then the op or what stands in for it on wide inputs.
FixedGraph graph_of_call(const ops::OpPtr& op, const std::vector<OptionalType>& inputs);
// The ops that a composite or a formula is written in. It has no results for any other op.
FixedGraph graph_of_expansion(const ops::OpPtr& op, const std::vector<OptionalType>& inputs);
// Raises if the variant does not take the sizes, or if a shape depends on values.
FixedGraph graph_at_sizes(const model::ModelGraph& graph, int variant, const model::Sizes& sizes);

}  // namespace nbla::python
