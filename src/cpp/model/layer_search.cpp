#include "model/layer_search.hpp"

#include <unordered_map>

#include "schema/matmul.hpp"
#include "schema/shape.hpp"
#include "schema/typed.hpp"

namespace nbla::model {
namespace {

constexpr int outside = LayerSearch::outside;
constexpr int least_repeats = 3;
// Fewer products make a part of a layer, such as an activation. Convolutions do not count, since they do so
// much work for each node that planning them again costs little.
constexpr int least_products = 2;
// A value that lives for longer is one that all layers read, such as a mask.
constexpr int most_nodes_in_span = 1024;

bool is_product(const Node& node) {
  return node.op == &schema::Affine::schema_info || node.op == &schema::BatchMatmul::schema_info ||
         node.op == &schema::MatMul::schema_info || node.op == &schema::TypedMatMul::schema_info;
}

// The nodes after `start` up to `end`, which follow from it.
std::vector<int> descendants(const Variant& variant, int start, int end) {
  std::vector<bool> follows(end - start + 1);
  follows[0] = true;
  std::vector<int> found;
  for (int i = start + 1; i <= end; ++i) {
    follows[i - start] = std::ranges::any_of(
        variant.nodes[i].inputs, [&](NodeOutput x) { return x.node >= start && follows[x.node - start]; });
    if (follows[i - start]) found.push_back(i);
  }
  return found;
}

// A value with several readers, such as the input of a residual block, up to its last reader.
struct Span {
  int start, end;
  size_t length, kind;  // the count of the nodes in it that follow from the value, and a hash of their ops
};

std::vector<Span> find_spans(const Variant& variant) {
  const int count = static_cast<int>(variant.nodes.size());
  std::vector<int> readers(count), last_reader(count);
  std::vector<bool> varies(count);
  for (int i = 0; i < count; ++i) {
    varies[i] = variant.nodes[i].op == &input_op;
    for (const NodeOutput x : variant.nodes[i].inputs) {
      if (!x) continue;
      readers[x.node] += std::exchange(last_reader[x.node], i) != i;
      varies[i] = varies[i] || varies[x.node];
    }
  }
  std::vector<Span> spans;
  for (int i = 0; i < count; ++i) {
    if (!varies[i] || readers[i] < 2 || last_reader[i] - i > most_nodes_in_span) continue;
    const std::vector<int> nodes = descendants(variant, i, last_reader[i]);
    if (std::ranges::count_if(nodes, [&](int node) { return is_product(variant.nodes[node]); }) <
        least_products)
      continue;
    std::string ops;
    for (const int node : nodes) ops += variant.nodes[node].op->class_name;
    spans.push_back({i, last_reader[i], nodes.size(), std::hash<std::string>()(ops)});
  }
  return spans;
}

void drop_rare_spans(std::vector<Span>& spans) {
  std::unordered_map<size_t, int> repeats;
  for (const Span& span : spans) ++repeats[span.kind];
  std::erase_if(spans, [&](const Span& span) { return repeats[span.kind] < least_repeats; });
}

// Those that lie in no longer one, in order.
std::vector<Span> outermost(std::vector<Span> spans, size_t node_count) {
  std::ranges::stable_sort(spans, std::greater(), &Span::length);
  std::vector<bool> is_covered(node_count);
  std::vector<Span> chosen;
  for (const Span& span : spans) {
    const auto first = is_covered.begin() + span.start + 1, last = is_covered.begin() + span.end + 1;
    if (std::find(first, last, true) != last) continue;
    std::fill(first, last, true);
    chosen.push_back(span);
  }
  std::ranges::sort(chosen, {}, &Span::start);
  return chosen;
}

// A span takes in what follows it up to the next, such as a normalisation: as many nodes as all of its kind
// can.
void extend(std::vector<Span>& spans, const Variant& variant) {
  std::vector<std::vector<int>> reach;
  std::unordered_map<size_t, size_t> lengths;
  for (size_t i = 0; i < spans.size(); ++i) {
    const int next = i + 1 < spans.size() ? spans[i + 1].start : static_cast<int>(variant.nodes.size()) - 1;
    reach.push_back(descendants(variant, spans[i].start, next));
    size_t& length = lengths.try_emplace(spans[i].kind, SIZE_MAX).first->second;
    length = std::min(length, reach.back().size());
  }
  for (size_t i = 0; i < spans.size(); ++i)
    spans[i].end = std::max(spans[i].end, reach[i][lengths[spans[i].kind] - 1]);
}

// A layer has all in its span that reads its start, or reads or measures what it has already.
void add_descendants(const Variant& variant, const std::vector<Span>& spans, std::vector<int>& layer_of) {
  std::vector<int> last_measured(variant.terms.size(), outside);  // a layer for each term
  for (int layer = 0; layer < std::ssize(spans); ++layer) {
    const auto is_read = [&](NodeOutput x) {
      return x && (x.node == spans[layer].start || layer_of[x.node] == layer);
    };
    const auto is_measured = [&](SizedNumber number) { return last_measured[number.term] == layer; };
    for (int i = spans[layer].start + 1; i <= spans[layer].end; ++i) {
      for (const int index : variant.due[i]) {
        const Term& term = variant.terms[index];
        if (term.reads_node()) last_measured[index] = layer_of[term.first];
        for (const int64_t operand : operands_of(term))
          last_measured[index] = std::max(last_measured[index], last_measured[operand]);
      }
      const Node& node = variant.nodes[i];
      if (std::ranges::any_of(node.inputs, is_read) || std::ranges::any_of(node.sized, is_measured))
        layer_of[i] = layer;
    }
  }
}

// The copies by which a model gives out inner values, such as a KV cache, come last in the graph.
void add_copies(const Variant& variant, const std::vector<Span>& spans, std::vector<int>& layer_of) {
  for (size_t i = 0; i < variant.nodes.size(); ++i) {
    const Node& node = variant.nodes[i];
    if (layer_of[i] != outside || node.op != &schema::Identity::schema_info || node.inputs.size() != 1)
      continue;
    const NodeOutput x = node.inputs[0];
    if (x && layer_of[x.node] != outside && x.node != spans[layer_of[x.node]].end)
      layer_of[i] = layer_of[x.node];
  }
}

// A layer also has the nodes that serve it alone, such as its own slice of a mask.
void add_private_nodes(const Variant& variant, const std::vector<Span>& spans, LayerSearch& search) {
  constexpr int unread = -2;
  std::vector<int> node_reader(variant.nodes.size(), unread), term_reader(variant.terms.size(), unread);
  const auto note = [](int& known, int layer) {
    if (layer != unread) known = known == unread || known == layer ? layer : outside;
  };
  for (const NodeOutput result : variant.results) node_reader[result.node] = outside;
  for (const Span& span : spans) node_reader[span.start] = outside;
  for (size_t i = variant.nodes.size(); i-- > 0;) {
    const Node& node = variant.nodes[i];
    int& layer = search.layer_of[i];
    if (layer == outside && node_reader[i] >= 0 && !search.is_fixed[i] && node.op != &input_op &&
        node.op != &key_op)
      layer = node_reader[i];
    for (const NodeOutput x : node.inputs) {
      if (x) note(node_reader[x.node], layer);
    }
    for (const SizedNumber& number : node.sized) note(term_reader[number.term], layer);
    for (auto index = variant.due[i].rbegin(); index != variant.due[i].rend(); ++index) {
      const Term& term = variant.terms[*index];
      if (term.reads_node()) note(node_reader[term.first], term_reader[*index]);
      for (const int64_t operand : operands_of(term)) note(term_reader[operand], term_reader[*index]);
    }
  }
}

}  // namespace

LayerSearch::LayerSearch(const Variant& variant) : layer_of(variant.nodes.size(), outside) {
  for (const Node& node : variant.nodes) {
    is_fixed.push_back(
        node.op != &input_op && node.op != &key_op && node.sized.empty() &&
        std::ranges::all_of(node.inputs, [&](NodeOutput x) { return !x || is_fixed[x.node]; }));
  }
  std::vector<Span> spans = find_spans(variant);
  drop_rare_spans(spans);
  spans = outermost(std::move(spans), variant.nodes.size());
  drop_rare_spans(spans);
  extend(spans, variant);
  add_descendants(variant, spans, layer_of);
  add_private_nodes(variant, spans, *this);
  add_copies(variant, spans, layer_of);
  for (const Span& span : spans) ends.push_back(span.end);
}

}  // namespace nbla::model
