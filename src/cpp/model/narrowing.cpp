#include "model/narrowing.hpp"

#include <cmath>
#include <map>

#include "core/spill.hpp"
#include "exec/eager.hpp"
#include "io/checksum.hpp"
#include "io/npy.hpp"
#include "model/node_rewriting.hpp"
#include "ops/narrowing.hpp"
#include "schema/control.hpp"
#include "schema/convolution.hpp"
#include "schema/gather.hpp"
#include "schema/matmul.hpp"
#include "schema/narrowing.hpp"
#include "schema/shape.hpp"

namespace nbla::model {
namespace {

// Along a shorter axis, the scales would be much of the size, and each weight much of its sum.
constexpr int64_t least_grouped_depth = 16;
// Shorter rows are more likely a table of coordinates or biases than embeddings.
constexpr int64_t least_embedding_width = 32;

template <class Args>
Args arguments_of(const Node& node) {
  return *make_op(*node.op, node.arguments)->as<Args>();
}

struct WeightInput {
  int input;
  int axis;  // that the sum runs along; negative from the end
  bool is_table = false;
  bool has_patches = false;  // as a convolution of one group does
};

std::optional<WeightInput> weight_input_of(const Node& node) {
  if (is_node_of<schema::Affine>(node) || is_node_of<schema::Deconvolution>(node)) return WeightInput{1, 0};
  if (is_node_of<schema::BatchMatmul>(node))
    return WeightInput{1, arguments_of<schema::BatchMatmul>(node).transpose_b ? -1 : -2};
  if (is_node_of<schema::Convolution>(node)) {
    const auto args = arguments_of<schema::Convolution>(node);
    return WeightInput{.input = 1, .axis = args.channel_last ? -1 : 1, .has_patches = args.group == 1};
  }
  if (is_node_of<schema::Embed>(node)) return WeightInput{1, -1, true};
  if (is_node_of<schema::Gather>(node) && arguments_of<schema::Gather>(node).axis == 0)
    return WeightInput{0, -1, true};
  return std::nullopt;
}

// A node whose value is a view of stored weights.
struct WeightView {
  int source;  // the node of the array, or the one that widens it
  Layout layout;
};

std::optional<WeightView> view_through(const Node& node, const WeightView& input) {
  if (is_node_of<schema::Identity>(node)) return input;
  if (is_source(*node.op) || !node.sized.empty()) return std::nullopt;
  const OpPtr op = make_op(*node.op, node.arguments);
  if (op->kind() != Op::Kind::view) return std::nullopt;
  const Shape shape = checked_infer(*op, {placeholder({input.layout.shape})})[0].shape;
  const std::optional<Layout> layout = static_cast<const ViewOp&>(*op).view(input.layout, shape);
  return layout ? std::optional(WeightView{input.source, *layout}) : std::nullopt;
}

std::vector<std::optional<WeightView>> weight_views(const Variant& variant) {
  std::vector<std::optional<WeightView>> views(variant.nodes.size());
  for (int i = 0; i < std::ssize(views); ++i) {
    const Node& node = variant.nodes[i];
    if (node.op == &array_op && node.sized.empty()) {
      const Shape shape = std::get<IntList>(node.arguments[1]);
      shape.validate();
      views[i] = {i, Layout::dense(shape)};
    }
    if (node.inputs.empty() || !node.inputs[0] || !views[node.inputs[0].node]) continue;
    const WeightView& input = *views[node.inputs[0].node];
    if (is_node_of<schema::DequantizeGroups>(node) || is_node_of<schema::FromBfloat16>(node))
      views[i] = {i, Layout::dense(input.layout.shape)};
    else if (node.inputs.size() == 1)
      views[i] = view_through(node, input);
  }
  return views;
}

// What all the variants do with one array.
struct ArrayUse {
  bool is_weight = false, has_other_uses = false;
  int axis = RoundableWeight::no_axis;
};

void note_weight(ArrayUse& use, const Shape& array, const Layout& view, const WeightInput& role) {
  if (view.shape.ndim() < 2 || (role.is_table && view.shape.dim(-1) < least_embedding_width)) {
    use.has_other_uses = true;
    return;
  }
  use.is_weight = true;
  if (role.is_table && use.axis != RoundableWeight::no_axis) return;
  const int along = view.shape.axis(role.axis);
  const Layout dense = Layout::dense(array);
  const int64_t least_depth =
      role.has_patches && rounds_patches(view.shape, along) ? view.shape[along] : least_grouped_depth;
  for (int axis = 0; axis < array.ndim(); ++axis) {
    if (dense.strides[axis] == view.strides[along] && array[axis] >= least_depth) use.axis = axis;
  }
}

void note_uses(const ModelGraph& graph, const Variant& variant, std::vector<ArrayUse>& uses) {
  const std::vector<std::optional<WeightView>> views = weight_views(variant);
  const auto index_of = [&](int node) { return std::get<int64_t>(variant.nodes[node].arguments[0]); };
  const auto use_of = [&](NodeOutput x) -> ArrayUse* {
    const bool is_array = x && views[x.node] && variant.nodes[views[x.node]->source].op == &array_op;
    return is_array ? &uses[index_of(views[x.node]->source)] : nullptr;
  };
  for (int i = 0; i < std::ssize(views); ++i) {
    const Node& node = variant.nodes[i];
    if (node.op == &array_op) {
      const bool is_float32 = std::get<int64_t>(node.arguments[2]) == static_cast<int64_t>(DType::float32);
      uses[index_of(i)].has_other_uses |=
          !views[i] || !is_float32 || graph.arrays[index_of(i)].type != TensorType{views[i]->layout.shape};
    }
    if (views[i]) continue;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      ArrayUse* const use = use_of(node.inputs[input]);
      if (!use) continue;
      const WeightView& view = *views[node.inputs[input].node];
      const std::optional<WeightInput> role = weight_input_of(node);
      if (role && role->input == input)
        note_weight(*use, views[view.source]->layout.shape, view.layout, *role);
      else
        use->has_other_uses = true;
    }
  }
  for (const NodeOutput result : variant.results) {
    if (ArrayUse* const use = use_of(result)) use->has_other_uses = true;
  }
}

// Whole numbers may be indices, counts or masks, and an infinity would spoil its group.
bool values_may_be_rounded(const Tensor& array) {
  const std::span<const float> values(array.data(), array.shape.count());
  return std::ranges::any_of(values, [](float x) { return x != std::trunc(x); }) &&
         std::ranges::all_of(values, [](float x) { return std::isfinite(x); });
}

// Emitted ops become nodes of a variant.
class NodeRecorder final : public Builder {
 public:
  explicit NodeRecorder(std::vector<Node>& nodes) : nodes_(nodes) {}

  Value add(Node node, const TensorType& type) {
    nodes_.push_back(std::move(node));
    return Value(std::make_shared<NodeValue>(type, static_cast<int>(nodes_.size()) - 1));
  }
  Values apply(const OpPtr& op, const Values& inputs) override {
    Node node{&op->info(), op->arguments()};
    for (const Value& input : inputs)
      node.inputs.push_back({static_cast<const NodeValue*>(input.node())->number});
    return {add(std::move(node), checked_infer(*op, inputs)[0])};
  }

 private:
  struct NodeValue : ValueNode {
    NodeValue(const TensorType& value_type, int node) : ValueNode{value_type}, number(node) {}

    int number;
  };

  std::vector<Node>& nodes_;
  const Scope scope_{*this};
};

struct Rounding {
  RoundableWeight weight;
  bool allows_spans = false;
  std::vector<int64_t> parts = {};  // the arrays that it is stored in, if it is stored narrow
};

void store_narrow(Rounding& rounding, ModelGraph& graph, std::vector<Tensor>& arrays) {
  const RoundableWeight& weight = rounding.weight;
  const Tensor original = arrays[weight.array];
  exec::EagerBuilder eager;
  const Builder::Scope scope(eager);
  for (const Value& part : narrowed(exec::to_value(original), weight.precision, weight.axis)) {
    const int64_t index =
        rounding.parts.emplace_back(rounding.parts.empty() ? weight.array : std::ssize(arrays));
    arrays.resize(std::max<size_t>(arrays.size(), index + 1));
    graph.arrays.resize(arrays.size());
    arrays[index] = exec::to_tensor(part);
    graph.arrays[index] = {part.type(), io::checksum(io::bytes_of(arrays[index]))};
  }
  release_pages(original.storage);
}

void append_rounded(Node node, const ModelGraph& graph, const std::map<int64_t, Rounding>& roundings,
                    std::vector<Node>& nodes) {
  const auto found =
      node.op == &array_op ? roundings.find(std::get<int64_t>(node.arguments[0])) : roundings.end();
  if (found == roundings.end()) return nodes.push_back(std::move(node));
  NodeRecorder recorder(nodes);
  const auto read_array = [&](int64_t index) {
    const TensorType& type = graph.arrays[index].type;
    return recorder.add({&array_op, {index, IntList(type.shape), static_cast<int64_t>(type.dtype)}}, type);
  };
  const auto& [weight, allows_spans, stored] = found->second;
  Values parts;
  for (const int64_t index : stored) parts.push_back(read_array(index));
  widened(stored.empty() ? narrowed(read_array(weight.array), weight.precision, weight.axis) : parts,
          weight.axis, allows_spans);
}

// Whether one of its products gives the scores of a vocabulary.
bool is_language_model(const Variant& variant) {
  const std::vector<std::optional<WeightView>> views = weight_views(variant);
  return std::ranges::any_of(variant.nodes, [&](const Node& node) {
    const std::optional<WeightInput> role = weight_input_of(node);
    if (!role || role->is_table || !views[node.inputs[role->input].node]) return false;
    const Shape& weights = views[node.inputs[role->input].node]->layout.shape;
    if (weights.ndim() != 2 || weights.count() == 0) return false;
    const int64_t depth = weights.dim(role->axis);
    return kernels::scores_words({weights.count() / depth, 1, depth});
  });
}

}  // namespace

std::vector<RoundableWeight> roundable_weights(const ModelGraph& graph, std::span<const Tensor> arrays) {
  constexpr size_t keyed_bytes = 4 * least_rounded_weights;
  std::vector<ArrayUse> uses(arrays.size());
  for (const Variant& variant : graph.variants) note_uses(graph, variant, uses);
  std::vector<RoundableWeight> weights;
  for (int64_t i = 0; i < std::ssize(arrays); ++i) {
    const int64_t elements = arrays[i].shape.count();
    if (!uses[i].is_weight || uses[i].has_other_uses || elements < least_rounded_weights) continue;
    if (values_may_be_rounded(arrays[i]))
      weights.push_back(
          {i, elements, uses[i].axis, io::checksum(io::bytes_of(arrays[i]).substr(0, keyed_bytes))});
    release_pages(arrays[i].storage);
  }
  return weights;
}

void round_weights(ModelGraph& graph, std::vector<Tensor>& arrays, std::span<const RoundableWeight> weights,
                   bool stores, bool keeps_groups) {
  const bool allows_spans = !keeps_groups && std::ranges::none_of(graph.variants, is_language_model);
  std::map<int64_t, Rounding> roundings;
  for (const RoundableWeight& weight : weights) {
    const bool lacks_groups = weight.precision == Precision::int8 && weight.axis == RoundableWeight::no_axis;
    if (weight.precision == Precision::float32 || lacks_groups) continue;
    Rounding& rounding = roundings[weight.array] = {weight, allows_spans};
    if (stores) store_narrow(rounding, graph, arrays);
  }
  for (Variant& variant : graph.variants) {
    rewrite_nodes(graph, variant, [&](Node node, std::vector<Node>& nodes) {
      append_rounded(std::move(node), graph, roundings, nodes);
    });
  }
}

std::vector<WeightedNode> weighted_nodes(const Variant& variant) {
  const std::vector<std::optional<WeightView>> views = weight_views(variant);
  std::vector<WeightedNode> found;
  for (const Node& node : variant.nodes) {
    const std::optional<WeightInput> role = weight_input_of(node);
    if (!role || !views[node.inputs[role->input].node]) continue;
    const WeightView& view = *views[node.inputs[role->input].node];
    const Node& source = variant.nodes[view.source];
    const Precision precision = is_node_of<schema::DequantizeGroups>(source) ? Precision::int8
                                : is_node_of<schema::FromBfloat16>(source)   ? Precision::bfloat16
                                                                             : Precision::float32;
    found.push_back({node.op->function_name, view.layout.shape, precision});
  }
  return found;
}

}  // namespace nbla::model
