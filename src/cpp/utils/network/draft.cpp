#include "utils/network/draft.hpp"

#include <numeric>

#include "utils/network/repeats.hpp"

namespace nbla::utils {

Draft::Draft(const proto::Network& network)
    : message_(unroll(network)), parents_(message_.variable_size(), none), is_read_(parents_.size()) {
  for (int position = 0; const proto::Variable& variable : message_.variable()) {
    NBLA_REQUIRE(!positions_.find(variable.name()), "the variable '{}' is declared twice", variable.name());
    NBLA_REQUIRE(variable.type() == "Buffer" || is_parameter(position),
                 "the variable '{}' must have the type 'Buffer' or 'Parameter', got '{}'", variable.name(),
                 variable.type());
    positions_[variable.name()] = position++;
  }
  for (proto::Function& function : *message_.mutable_function()) add_node(function);
  std::vector<int> all(nodes_.size());
  std::iota(all.begin(), all.end(), 0);
  in_order(all, Variables(parents_.size()));
}

void Draft::add_node(proto::Function& function) {
  if (function.name().empty()) function.set_name(core::format("{}#{}", function.type(), nodes_.size()));
  NBLA_REQUIRE(!function.output().empty(), "the function '{}' has no output", function.name());
  about("function '" + function.name() + "'", [&] { require_arguments(function); });
  const auto declared = [&](const std::string& name) {
    const int* position = positions_.find(name);
    NBLA_REQUIRE(position, "the function '{}' uses '{}', which is not declared", function.name(), name);
    return *position;
  };
  Node node;
  for (const std::string& name : function.input()) is_read_[node.inputs.emplace_back(declared(name))] = true;
  for (const std::string& name : function.output()) {
    const int output = node.outputs.emplace_back(declared(name));
    NBLA_REQUIRE(parents_[output] == none && !is_parameter(output),
                 "'{}' writes '{}', which already has a source", function.name(), name);
    parents_[output] = nodes_.size();
  }
  nodes_.push_back(std::move(node));
}

// The functions `last` and all that they depend on, each after its sources.
std::vector<int> Draft::in_order(std::vector<int> last, const Variables& given) const {
  enum class Visit { not_yet, begun, finished };
  std::vector<Visit> visits(nodes_.size());
  std::vector<int> order, pending(last.rbegin(), last.rend());
  while (!pending.empty()) {
    const int node = pending.back();
    if (visits[node] != Visit::not_yet) {
      if (std::exchange(visits[node], Visit::finished) == Visit::begun) order.push_back(node);
      pending.pop_back();
      continue;
    }
    visits[node] = Visit::begun;
    for (auto input = nodes_[node].inputs.rbegin(); input != nodes_[node].inputs.rend(); ++input) {
      const int source = parents_[*input];
      if (source == none || given[*input]) continue;
      NBLA_REQUIRE(visits[source] != Visit::begun, "the function '{}' depends on its own output",
                   message_.function(source).name());
      pending.push_back(source);
    }
  }
  return order;
}

std::vector<bool> Draft::behind(const Names& ends, const Names& given) const {
  std::vector<bool> found(parents_.size()), is_given(parents_.size()), is_visited(nodes_.size());
  for (const std::string& name : given) is_given[find(name)] = true;
  std::vector<int> pending;
  for (const std::string& name : ends) pending.push_back(find(name));
  while (!pending.empty()) {
    const int variable = pending.back(), node = parents_[variable];
    pending.pop_back();
    found[variable] = true;
    if (node == none || is_given[variable] || is_visited[node]) continue;
    is_visited[node] = true;
    pending.insert(pending.end(), nodes_[node].inputs.begin(), nodes_[node].inputs.end());
  }
  return found;
}

void Draft::build(Variables& variables, const BuildSettings& settings) const {
  std::vector<int> last;
  for (size_t variable = 0; variable < variables.size(); ++variable) {
    if (!is_read_[variable] && !variables[variable]) last.push_back(parents_[variable]);
  }
  for (const int position : in_order(last, variables)) {
    const Node& node = nodes_[position];
    const proto::Function& function = message_.function(position);
    graph::Variables inputs;
    for (const int input : node.inputs) inputs.push_back(variables[input]);
    const graph::Variables outputs = about("function '" + function.name() + "'", [&] {
      return apply(function, std::move(inputs), shape(node.outputs[0]), settings);
    });
    for (int i = 0; i < outputs.size(); ++i) {
      outputs[i]->set_name(function.output(i));
      if (!variables[node.outputs[i]]) variables[node.outputs[i]] = outputs[i];
    }
  }
}

}  // namespace nbla::utils
