#include "model/caches.hpp"

#include <map>
#include <set>

#include "model/node_rewriting.hpp"
#include "schema/arithmetic.hpp"
#include "schema/linear_algebra.hpp"
#include "schema/matmul.hpp"
#include "schema/repetition.hpp"
#include "schema/shape.hpp"
#include "schema/typed.hpp"

namespace nbla::model {
namespace {

bool is_float32_or_16(DType dtype) { return dtype == DType::float32 || dtype == DType::float16; }

bool casts_to_float32_or_16(const Node& node) {
  if (node.op == &schema::Cast::schema_info)
    return is_float32_or_16(static_cast<DType>(std::get<int64_t>(node.arguments[0])));
  if (node.op != &schema::TypedCast::schema_info) return false;
  const std::string& dtype = std::get<std::string>(node.arguments[0]);
  return dtype == "float32" || dtype == "float16";
}

int skip_copies(const Variant& variant, NodeOutput value, bool skips_casts) {
  for (;; value = variant.nodes[value.node].inputs[0]) {
    const Node& node = variant.nodes[value.node];
    const bool is_copy =
        node.op == &schema::Identity::schema_info || (skips_casts && casts_to_float32_or_16(node));
    if (!is_copy || node.inputs.size() != 1 || !node.inputs[0]) return value.node;
  }
}

std::optional<Cache> find_cache(const ModelGraph& graph, const Variant& variant, int output,
                                bool skips_casts) {
  const int joining_node = skip_copies(variant, variant.results[output], skips_casts);
  const Node& joining = variant.nodes[joining_node];
  if (joining.op != &schema::Concatenate::schema_info || !joining.sized.empty() || joining.inputs.empty() ||
      !joining.inputs[0]) {
    return std::nullopt;
  }
  const int input_node = skip_copies(variant, joining.inputs[0], skips_casts);
  const Node& first = variant.nodes[input_node];
  if (first.op != &input_op || !first.sized.empty()) return std::nullopt;
  const int input = static_cast<int>(std::get<int64_t>(first.arguments[0]));
  const Port& port = graph.inputs[input];
  const int64_t written = std::get<int64_t>(joining.arguments[0]);
  const int64_t axis = written < 0 ? written + port.shape.ndim() : written;
  if (axis < 0 || axis >= port.shape.ndim() || !Port::is_free(port.shape[axis]) ||
      !is_float32_or_16(port.dtype) || !is_float32_or_16(graph.outputs[output].dtype)) {
    return std::nullopt;
  }
  return Cache{input, static_cast<int>(axis), input_node, joining_node};
}

// Whether the input is an operand of matrix products and of nothing else, as keys and values are. Any other
// cache may hold numbers that must stay exact, such as the tokens so far.
bool is_only_multiplied(const Variant& variant, int input_node) {
  using namespace schema;
  std::vector<bool> holds_cache(variant.nodes.size());
  holds_cache[input_node] = true;
  bool is_multiplied = false;
  for (int i = input_node + 1; i < std::ssize(variant.nodes); ++i) {
    const Node& node = variant.nodes[i];
    if (std::ranges::none_of(node.inputs, [&](NodeOutput x) { return x && holds_cache[x.node]; })) continue;
    if (is_node_of<BatchMatmul, Einsum>(node)) {
      is_multiplied = true;
      continue;
    }
    holds_cache[i] =
        casts_to_float32_or_16(node) ||
        is_node_of<Identity, Concatenate, Reshape, Transpose, Broadcast, Tile, Slice, MulScalar, Mul2>(node);
    if (!holds_cache[i]) return false;
  }
  return is_multiplied;
}

NodeOutput append_cast(std::vector<Node>& nodes, NodeOutput x, const char* dtype) {
  nodes.push_back({&schema::TypedCast::schema_info, {std::string(dtype)}, {x}});
  return {static_cast<int>(nodes.size()) - 1};
}

// The ports that become float16. A variant in which one of them is no cache converts it.
struct CachePorts {
  std::vector<bool> inputs, outputs;
};

// Each cache is joined in float16, and widened for its readers.
void narrow_variant(const ModelGraph& graph, const CachePorts& ports, Variant& variant) {
  std::vector<std::optional<Cache>> caches;  // of each output
  std::map<int, int> input_nodes;            // by the node that extends it
  for (int output = 0; output < std::ssize(variant.results); ++output) {
    std::optional<Cache>& cache = caches.emplace_back(find_cache(graph, variant, output, true));
    if (cache && !ports.inputs[cache->input]) cache.reset();
    if (cache) input_nodes[cache->joining_node] = cache->input_node;
  }
  std::map<int, NodeOutput> in_float16;  // by the old numbers of the nodes
  int number = -1;
  rewrite_nodes(graph, variant, [&](Node node, std::vector<Node>& nodes) {
    const auto extended = input_nodes.find(++number);
    const bool joins = extended != input_nodes.end();
    const bool is_narrowed =
        joins || (node.op == &input_op && ports.inputs[std::get<int64_t>(node.arguments[0])]);
    if (joins) {
      node.inputs[0] = in_float16.at(extended->second);
      for (NodeOutput& part : std::span(node.inputs).subspan(1)) part = append_cast(nodes, part, "float16");
    }
    nodes.push_back(std::move(node));
    if (is_narrowed) append_cast(nodes, in_float16[number] = {static_cast<int>(nodes.size()) - 1}, "float32");
  });
  for (size_t output = 0; output < caches.size(); ++output) {
    NodeOutput& result = variant.results[output];
    if (caches[output])
      result = in_float16.at(caches[output]->joining_node);
    else if (ports.outputs[output])
      result = append_cast(variant.nodes, result, "float16");
  }
  variant.schedule_terms(static_cast<int>(graph.free_sizes.size()));
}

}  // namespace

std::optional<Cache> cache_in(const ModelGraph& graph, const Variant& variant, int output) {
  const std::optional<Cache> cache = find_cache(graph, variant, output, false);
  return cache && graph.inputs[cache->input].dtype == graph.outputs[output].dtype ? cache : std::nullopt;
}

void narrow_caches(ModelGraph& graph) {
  CachePorts ports{std::vector<bool>(graph.inputs.size()), std::vector<bool>(graph.outputs.size())};
  std::set<std::pair<int, int>> extensions;  // an input, and an output
  std::set<int> exact_inputs;
  for (const Variant& variant : graph.variants) {
    for (int output = 0; output < std::ssize(variant.results); ++output) {
      const std::optional<Cache> cache = find_cache(graph, variant, output, true);
      if (!cache) continue;
      extensions.emplace(cache->input, output);
      if (!is_only_multiplied(variant, cache->input_node)) exact_inputs.insert(cache->input);
    }
  }
  for (const auto& [input, output] : extensions) {
    if (!exact_inputs.contains(input)) ports.inputs[input] = ports.outputs[output] = true;
  }
  for (Variant& variant : graph.variants) narrow_variant(graph, ports, variant);
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (ports.inputs[i]) graph.inputs[i].dtype = DType::float16;
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    if (ports.outputs[i]) graph.outputs[i].dtype = DType::float16;
  }
}

}  // namespace nbla::model
