#include "model/network/topology.hpp"

#include <algorithm>
#include <numeric>

namespace nbla::model {

using core::Names, core::require_valid;

Topology::Topology(const Declarations& network) {
  for (const Declaration& variable : network.variables) {
    require_valid(!positions_.find(variable.name), "the variable '{}' is declared twice", variable.name);
    require_valid(variable.type == "Buffer" || variable.type == "Parameter",
                  "the variable '{}' must have the type 'Buffer' or 'Parameter', got '{}'", variable.name,
                  variable.type);
    positions_[variable.name] = variables_.size();
    variables_.push_back({variable.name, variable.type == "Parameter"});
  }
  for (const Declaration& function : network.functions) add_function(function);
  std::vector<int> all(functions_.size());
  std::iota(all.begin(), all.end(), 0);
  order_ = sorted(all, marked({}));
}

void Topology::add_function(const Declaration& function) {
  require_valid(!function.outputs.empty(), "the function '{}' has no output", function.name);
  const auto declared = [&](const std::string& name) {
    const int* position = positions_.find(name);
    require_valid(position, "the function '{}' uses '{}', which is not declared", function.name, name);
    return *position;
  };
  Vertex vertex{function.name, function.type};
  for (const std::string& name : function.inputs)
    variables_[vertex.inputs.emplace_back(declared(name))].is_read = true;
  for (const std::string& name : function.outputs) {
    Edge& output = variables_[vertex.outputs.emplace_back(declared(name))];
    require_valid(output.parent == none && !output.is_parameter,
                  "'{}' writes '{}', which already has a source", function.name, name);
    output.parent = functions_.size();
  }
  functions_.push_back(std::move(vertex));
}

// The functions `last` and all that they depend on, each after its sources.
std::vector<int> Topology::sorted(const std::vector<int>& last, const Marks& given) const {
  enum class Visit { not_yet, begun, finished };
  std::vector<Visit> visits(functions_.size());
  std::vector<int> order, pending(last.rbegin(), last.rend());
  while (!pending.empty()) {
    const int function = pending.back();
    if (visits[function] != Visit::not_yet) {
      if (std::exchange(visits[function], Visit::finished) == Visit::begun) order.push_back(function);
      pending.pop_back();
      continue;
    }
    visits[function] = Visit::begun;
    const std::vector<int>& inputs = functions_[function].inputs;
    for (auto input = inputs.rbegin(); input != inputs.rend(); ++input) {
      const int source = variables_[*input].parent;
      if (source == none || given[*input]) continue;
      require_valid(visits[source] != Visit::begun, "the function '{}' depends on its own output",
                    functions_[source].name);
      pending.push_back(source);
    }
  }
  return order;
}

Topology::Marks Topology::marked(const Names& variables) const {
  Marks marks(variables_.size());
  for (const std::string& name : variables) marks[find(name)] = true;
  return marks;
}

Names Topology::names_of(const Marks& marks) const {
  Names names;
  for (size_t i = 0; i < marks.size(); ++i) {
    if (marks[i]) names.push_back(variables_[i].name);
  }
  return names;
}

Names Topology::ends(const Names& stops) const {
  Marks is_end = marked(stops), is_cut_off = is_end;
  for (const int position : order_) {
    const Vertex& function = functions_[position];
    const bool is_beyond =
        std::ranges::any_of(function.inputs, [&](int input) -> bool { return is_cut_off[input]; });
    for (const int output : function.outputs) {
      if (is_beyond) is_cut_off[output] = true;
      if (!is_beyond && !variables_[output].is_read) is_end[output] = true;
    }
  }
  return names_of(is_end);
}

std::vector<int> Topology::order(const Names& ends, const Names& given) const {
  const Marks is_given = marked(given);
  std::vector<int> last;
  for (const std::string& name : ends) {
    if (parent(name) != none && !is_given[find(name)]) last.push_back(parent(name));
  }
  return sorted(last, is_given);
}

Names Topology::ancestors(const Names& ends, const Names& given) const {
  Marks found = marked(ends);
  for (const int function : order(ends, given)) {
    for (const int input : functions_[function].inputs) found[input] = true;
  }
  return names_of(found);
}

Names Topology::touched(const Names& ends, const Names& given) const {
  Marks found = marked(ancestors(ends, given));
  for (const int function : order(ends, given)) {
    for (const int output : functions_[function].outputs) found[output] = true;
  }
  return names_of(found);
}

Names Topology::needed_by_section(const Names& results, const Names& sources) const {
  require_valid(!results.empty(), "it names no variable to compute");
  const Names needed = ancestors(results);
  const Marks is_needed = marked(needed);
  for (const std::string& name : sources) {
    if (is_needed[find(name)] && parent(name) != none) {
      core::fail(Exception::Kind::value, "'{}' is computed by '{}', so it cannot be fed", name,
                 functions_[parent(name)].name);
    }
  }
  return needed;
}

void Topology::require_sources(const Names& needed, const Names& sources) const {
  const Marks has_source = marked(sources);
  for (const std::string& name : needed) {
    const int position = find(name);
    require_valid(has_source[position] || variables_[position].is_parameter || parent(name) != none,
                  "the input '{}' needs a data_variable or a generator_variable", name);
  }
}

void Topology::check_executor(const std::string& name, const std::string& repeat_evaluation_type,
                              bool need_back_propagation) const {
  const Names summaries{"", "mean", "std", "last"};
  require_valid(std::ranges::count(summaries, repeat_evaluation_type),
                "the repeat_evaluation_type of '{}' must be mean, std or last, got '{}'", name,
                repeat_evaluation_type);
  // A backward pass changes no value but the one that VATNoise writes, so it is left out.
  require_valid(
      !need_back_propagation || !std::ranges::count(functions_, std::string("VATNoise"), &Vertex::type),
      "the executor '{}' needs back-propagation for its VATNoise, but executors run only forward", name);
}

}  // namespace nbla::model
