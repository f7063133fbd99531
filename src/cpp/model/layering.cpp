#include "model/layering.hpp"

#include <map>
#include <set>

#include "exec/plan/derived.hpp"
#include "model/layer_search.hpp"

namespace nbla::model {
namespace {

// Layers repeat the weights and expressions that they share. A graph that would grow more is left whole.
constexpr int64_t most_growth = 8;

constexpr InputInfo any_inputs[] = {{.name = "x", .role = Role::any, .variadic = true}};
constexpr ArgumentInfo sizes_alone[] = {{"sizes", ArgumentType::integers, 0, nullptr}};

template <class T>
int place_in(std::vector<T>& list, const T& item) {
  const auto found = std::ranges::find(list, item);
  if (found != list.end()) return static_cast<int>(found - list.begin());
  list.push_back(item);
  return static_cast<int>(list.size()) - 1;
}

int append(std::vector<Term>& terms, Term term) {
  terms.push_back(term);
  return static_cast<int>(terms.size()) - 1;
}

// What `root` depends on, but for what has a copy already. Each comes after all that it reads, in an order
// that follows from the structure alone, so that equal layers get equal copies.
std::vector<int> uncopied(int root, const std::map<int, int>& copies,
                          FunctionRef<std::vector<int64_t>(int)> reads) {
  std::vector<int> found;
  std::set<int> seen;
  for (std::vector<std::pair<int, bool>> open{{root, false}}; !open.empty();) {
    const auto [item, has_operands] = open.back();
    open.pop_back();
    if (has_operands) found.push_back(item);
    if (copies.contains(item) || !seen.insert(item).second) continue;
    open.emplace_back(item, true);
    for (const int64_t operand : reads(item)) open.emplace_back(operand, false);
  }
  return found;
}

std::vector<int64_t> nodes_read_by(const Node& node) {
  std::vector<int64_t> nodes;
  for (const NodeOutput x : node.inputs) {
    if (x) nodes.push_back(x.node);
  }
  return nodes;
}

// Copies terms into another list. `copy_measure` gives the term that stands for a free size or an axis.
int copy_term(int root, const Variant& from, std::vector<Term>& to, std::map<int, int>& copies,
              FunctionRef<Term(int)> copy_measure) {
  for (const int index : uncopied(root, copies, [&](int term) { return operands_of(from.terms[term]); })) {
    Term term = from.terms[index];
    if (term.combines() || term.operation == Operation::guard)
      term.first = copies.at(static_cast<int>(term.first));
    else if (!term.is_plain_number())
      term = copy_measure(index);
    if (term.combines()) term.second = copies.at(static_cast<int>(term.second));
    copies[index] = append(to, term);
  }
  return copies.at(root);
}

// One layer, copied out of the variant.
class LayerCopy {
 public:
  LayerCopy(const Variant& whole, const LayerSearch& search, int layer)
      : whole_(whole), search_(search), layer_(layer) {}

  void add_node(int index) {
    Node node = whole_.nodes[index];
    for (NodeOutput& x : node.inputs) x = x ? read(x) : x;
    for (SizedNumber& number : node.sized) number.term = add_term(number.term);
    node_copies_[index] = add(std::move(node));
  }

  int add_term(int root) {
    return copy_term(root, whole_, variant.terms, term_copies_, [&](int index) -> Term {
      const Term& term = whole_.terms[index];
      if (!term.reads_node() || search_.layer_of[term.first] != layer_)
        return {Operation::free_size, place_in(outer_terms, index)};
      return {term.operation, node_copies_.at(static_cast<int>(term.first)), term.second, term.third};
    });
  }

  // Numbers the results and the guards' reasons within the layer. No node or guard may follow.
  void finish() {
    for (const NodeOutput result : results)
      variant.results.push_back({node_copies_.at(result.node), result.output});
    for (Term& term : variant.terms) {
      if (term.operation != Operation::guard) continue;
      reasons.push_back(static_cast<int>(term.second));
      term.second = std::ssize(reasons) - 1;
    }
    variant.reasons.resize(reasons.size());
  }

  Variant variant;
  std::vector<int> exported_terms;
  // These are in the whole variant's numbers.
  std::vector<NodeOutput> inputs, results;
  std::vector<int> outer_terms, reasons;
  std::vector<int64_t> arrays;

 private:
  int add(Node node) {
    if (node.op == &array_op)
      node.arguments[0] = int64_t{number_of_array(std::get<int64_t>(node.arguments[0]))};
    variant.nodes.push_back(std::move(node));
    return static_cast<int>(variant.nodes.size()) - 1;
  }

  // Arrays that happen to be equal in one layer are numbered apart, as they are in the others.
  int number_of_array(int64_t index) {
    arrays.push_back(index);
    return static_cast<int>(arrays.size()) - 1;
  }

  NodeOutput read(NodeOutput operand) {
    if (search_.is_fixed[operand.node]) {
      const auto reads = [&](int node) { return nodes_read_by(whole_.nodes[node]); };
      for (const int index : uncopied(operand.node, node_copies_, reads)) {
        Node node = whole_.nodes[index];
        for (NodeOutput& x : node.inputs) x.node = x ? node_copies_.at(x.node) : x.node;
        node_copies_[index] = add(std::move(node));
      }
    }
    if (node_copies_.contains(operand.node)) return {node_copies_.at(operand.node), operand.output};
    const int input = place_in(inputs, operand);
    if (input == std::ssize(input_nodes_)) input_nodes_.push_back(add({&input_op, {int64_t{input}}}));
    return {input_nodes_[input], 0};
  }

  const Variant& whole_;
  const LayerSearch& search_;
  const int layer_;
  std::map<int, int> node_copies_, term_copies_;
  std::vector<int> input_nodes_;
};

// Equal for forms that compute the same from their inputs, sizes and arrays.
std::string fingerprint_of(const LayerForm& form) {
  exec::plan::Fingerprint print;
  const auto add_all = [&](std::initializer_list<int64_t> numbers) {
    for (const int64_t number : numbers) print.add(number);
  };
  const Variant& variant = form.graph.variants[0];
  add_all({std::ssize(variant.nodes), std::ssize(variant.terms), std::ssize(variant.results),
           std::ssize(form.graph.arrays)});
  for (const Node& node : variant.nodes) {
    add_all({reinterpret_cast<intptr_t>(node.op), std::ssize(node.inputs), std::ssize(node.sized)});
    print.add(node.arguments);
    for (const NodeOutput x : node.inputs) add_all({x.node, x.output});
    for (const SizedNumber& number : node.sized) add_all({number.argument, number.element, number.term});
  }
  for (const Term& term : variant.terms)
    add_all({static_cast<int64_t>(term.operation), term.first, term.second, term.third});
  for (const NodeOutput result : variant.results) add_all({result.node, result.output});
  for (const StoredArray& array : form.graph.arrays) print.add(array.type);
  for (const int term : form.exported_terms) print.add(term);
  return print.bytes();
}

class LayerCutter {
 public:
  LayerCutter(const ModelGraph& graph, const Variant& whole) : graph_(graph), whole_(whole), search_(whole) {}

  std::optional<Layering> run() {
    if (search_.ends.empty()) return std::nullopt;
    for (int layer = 0; layer < std::ssize(search_.ends); ++layer)
      copies_.emplace_back(whole_, search_, layer);
    find_results();
    place_guards();
    if (!copy_layers()) return std::nullopt;
    copy_outer_variant();
    for (int layer = 0; layer < std::ssize(copies_); ++layer) add_layer(layer);
    return std::move(result_);
  }

 private:
  int place_of(int64_t node) const {
    return search_.layer_of[node] == LayerSearch::outside ? static_cast<int>(node)
                                                          : search_.ends[search_.layer_of[node]];
  }

  void find_results() {
    const auto note = [&](NodeOutput x, int reader) {
      if (!x || search_.layer_of[x.node] == LayerSearch::outside || search_.layer_of[x.node] == reader)
        return;
      std::vector<NodeOutput>& results = copies_[search_.layer_of[x.node]].results;
      result_numbers_.try_emplace({x.node, x.output}, place_in(results, x));
    };
    for (size_t i = 0; i < whole_.nodes.size(); ++i) {
      for (const NodeOutput x : whole_.nodes[i].inputs) note(x, search_.layer_of[i]);
    }
    for (const NodeOutput result : whole_.results) note(result, LayerSearch::outside);
  }

  // A guard is in a layer if the last that it measures is there, and is none of its results. So it is checked
  // as early as before, and the last layer has the same guards as the others.
  void place_guards() {
    struct Measure {
      int place = -1;
      bool is_inner = false;
      auto operator<=>(const Measure&) const = default;
    };
    std::vector<Measure> last(whole_.terms.size());
    guards_.resize(copies_.size());
    for (int index = 0; index < std::ssize(last); ++index) {
      const Term& term = whole_.terms[index];
      if (term.reads_node()) {
        last[index] = {place_of(term.first), search_.layer_of[term.first] != LayerSearch::outside &&
                                                 !result_numbers_.contains({term.first, term.second})};
      }
      for (const int64_t operand : operands_of(term)) last[index] = std::max(last[index], last[operand]);
      if (term.operation == Operation::guard)
        (last[index].is_inner ? guards_[search_.layer_of[last[index].place]] : outer_guards_)
            .push_back(index);
    }
  }

  bool copy_layers() {
    int64_t room = most_growth * (std::ssize(whole_.nodes) + std::ssize(whole_.terms));
    std::vector<std::vector<int>> members(copies_.size());
    for (int i = 0; i < std::ssize(whole_.nodes); ++i) {
      if (search_.layer_of[i] != LayerSearch::outside) members[search_.layer_of[i]].push_back(i);
    }
    for (size_t layer = 0; layer < copies_.size() && room >= 0; ++layer) {
      LayerCopy& copy = copies_[layer];
      for (const int node : members[layer]) copy.add_node(node);
      for (const int guard : guards_[layer]) copy.add_term(guard);
      copy.finish();
      room -= std::ssize(copy.variant.nodes) + std::ssize(copy.variant.terms);
    }
    return room >= 0;
  }

  NodeOutput outer_operand(NodeOutput x) const {
    if (!x) return x;
    const bool is_outer = search_.layer_of[x.node] == LayerSearch::outside;
    return {outer_nodes_.at(place_of(x.node)), is_outer ? x.output : result_numbers_.at({x.node, x.output})};
  }

  int add_outer_term(int root) {
    return copy_term(root, whole_, result_.variant.terms, outer_terms_, [&](int index) -> Term {
      const Term& term = whole_.terms[index];
      if (!term.reads_node()) return term;
      const int node = static_cast<int>(term.first), layer = search_.layer_of[node];
      if (layer == LayerSearch::outside)
        return {term.operation, add_outer_node(node), term.second, term.third};
      const int place = outer_nodes_.at(place_of(node));
      if (const auto result = result_numbers_.find({node, term.second}); result != result_numbers_.end())
        return {term.operation, place, result->second, term.third};
      LayerCopy& copy = copies_[layer];
      return {term.operation, place, std::ssize(copy.results),
              place_in(copy.exported_terms, copy.add_term(index))};
    });
  }

  // Only fixed nodes can be missing among those that it reads.
  int add_outer_node(int root) {
    const auto reads = [&](int node) {
      std::vector<int64_t> fixed = nodes_read_by(whole_.nodes[node]);
      std::erase_if(fixed, [&](int64_t x) { return !search_.is_fixed[x]; });
      return fixed;
    };
    for (const int index : uncopied(root, outer_nodes_, reads)) add_outer(index, whole_.nodes[index]);
    return outer_nodes_.at(root);
  }

  void add_outer(int index, Node node) {
    for (NodeOutput& x : node.inputs) x = outer_operand(x);
    for (SizedNumber& number : node.sized) number.term = add_outer_term(number.term);
    outer_nodes_[index] = static_cast<int>(result_.variant.nodes.size());
    result_.variant.nodes.push_back(std::move(node));
  }

  void copy_outer_variant() {
    for (int i = 0; i < std::ssize(whole_.nodes); ++i) {
      const int layer = search_.layer_of[i];
      if (layer == LayerSearch::outside && !search_.is_fixed[i]) add_outer_node(i);
      if (layer == LayerSearch::outside || search_.ends[layer] != i) continue;
      const LayerCopy& copy = copies_[layer];
      Node node{&layer_op, {IntList(std::ssize(copy.outer_terms), 0)}, copy.inputs};
      for (int k = 0; k < std::ssize(copy.outer_terms); ++k)
        node.sized.push_back({0, k, copy.outer_terms[k]});
      add_outer(i, std::move(node));
    }
    for (const int guard : outer_guards_) add_outer_term(guard);
    Variant& outer = result_.variant;
    for (const NodeOutput result : whole_.results) {
      if (search_.is_fixed[result.node]) add_outer_node(result.node);
      outer.results.push_back(outer_operand(result));
    }
    outer.reasons = whole_.reasons;
    outer.schedule_terms(static_cast<int>(graph_.free_sizes.size()));
  }

  void add_layer(int layer) {
    LayerCopy& copy = copies_[layer];
    LayerForm form{{}, std::move(copy.exported_terms)};
    form.graph.inputs.resize(copy.inputs.size());
    for (const int64_t array : copy.arrays) form.graph.arrays.push_back({graph_.arrays[array].type, 0});
    form.graph.variants.push_back(std::move(copy.variant));
    const auto [known, is_new] = form_numbers_.try_emplace(fingerprint_of(form), std::ssize(result_.forms));
    if (is_new) {
      form.graph.variants[0].schedule_terms(static_cast<int>(copy.outer_terms.size()));
      result_.forms.push_back(std::move(form));
    }
    result_.layers.push_back({outer_nodes_.at(search_.ends[layer]), known->second, std::move(copy.arrays),
                              std::move(copy.reasons)});
  }

  const ModelGraph& graph_;
  const Variant& whole_;
  const LayerSearch search_;
  std::vector<LayerCopy> copies_;
  std::map<std::pair<int64_t, int64_t>, int> result_numbers_;  // by node and output
  std::vector<std::vector<int>> guards_;                       // of each layer
  std::vector<int> outer_guards_;
  std::map<int, int> outer_nodes_, outer_terms_;
  std::map<std::string, int> form_numbers_;
  Layering result_;
};

}  // namespace

const OpInfo layer_op{.class_name = "Layer",
                      .function_name = "",
                      .inputs = any_inputs,
                      .arguments = sizes_alone,
                      .outputs = OpInfo::variadic,
                      .internal = true,
                      .random = true};

std::optional<Layering> cut_into_layers(const ModelGraph& graph, const Variant& variant) {
  return LayerCutter(graph, variant).run();
}

}  // namespace nbla::model
