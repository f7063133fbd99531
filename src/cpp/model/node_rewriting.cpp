#include "model/node_rewriting.hpp"

namespace nbla::model {
namespace {

std::vector<bool> needed_nodes(const Variant& variant) {
  std::vector<bool> is_needed(variant.nodes.size());
  for (const NodeOutput result : variant.results) is_needed[result.node] = true;
  for (const Term& term : variant.terms) {
    if (term.reads_node()) is_needed[term.first] = true;
  }
  for (size_t i = variant.nodes.size(); i-- > 0;) {
    if (variant.nodes[i].op == &input_op) is_needed[i] = true;
    for (const NodeOutput input : variant.nodes[i].inputs) {
      if (input && is_needed[i]) is_needed[input.node] = true;
    }
  }
  return is_needed;
}

}  // namespace

void rewrite_nodes(const ModelGraph& graph, Variant& variant,
                   FunctionRef<void(Node node, std::vector<Node>& nodes)> append) {
  std::vector<Node> nodes;
  std::vector<int> moved;  // the new number of each old node
  for (Node& node : variant.nodes) {
    for (NodeOutput& input : node.inputs) input.node = input ? moved[input.node] : input.node;
    append(std::move(node), nodes);
    moved.push_back(static_cast<int>(nodes.size()) - 1);
  }
  variant.nodes = std::move(nodes);
  for (NodeOutput& result : variant.results) result.node = moved[result.node];
  for (Term& term : variant.terms) {
    if (term.reads_node()) term.first = moved[term.first];
  }
  variant.schedule_terms(static_cast<int>(graph.free_sizes.size()));
}

void drop_unread(ModelGraph& graph, std::vector<Tensor>& arrays) {
  constexpr int64_t unread = -1;
  std::vector<int64_t> moved(arrays.size(), unread);
  const std::vector<Tensor> old_arrays = std::exchange(arrays, {});
  const std::vector<StoredArray> old_entries = std::exchange(graph.arrays, {});
  for (Variant& variant : graph.variants) {
    const std::vector<bool> is_needed = needed_nodes(variant);
    size_t number = 0;
    rewrite_nodes(graph, variant, [&](Node node, std::vector<Node>& nodes) {
      if (!is_needed[number++]) return;
      if (node.op == &array_op) {
        int64_t& index = std::get<int64_t>(node.arguments[0]);
        if (moved[index] == unread) {
          moved[index] = std::ssize(arrays);
          arrays.push_back(old_arrays[index]);
          graph.arrays.push_back(old_entries[index]);
        }
        index = moved[index];
      }
      nodes.push_back(std::move(node));
    });
  }
}

}  // namespace nbla::model
