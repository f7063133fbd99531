// Changing the nodes of a model graph.
#pragma once

#include "core/function_ref.hpp"
#include "model/graph.hpp"

namespace nbla::model {

template <class... Args>
bool is_node_of(const Node& node) {
  return ((node.op == &Args::schema_info) || ...);
}

// `append(node, nodes)` gets each node in turn, with its inputs as places in `nodes`. It appends that node,
// or others of which the last takes its place, or none if nothing reads it.
void rewrite_nodes(const ModelGraph& graph, Variant& variant,
                   FunctionRef<void(Node node, std::vector<Node>& nodes)> append);

// Drops the nodes that no result or term depends on, and then the arrays that no node reads.
void drop_unread(ModelGraph& graph, std::vector<Tensor>& arrays);

}  // namespace nbla::model
