#include "model/stored_levels.hpp"

#include <cmath>

#include "core/spill.hpp"
#include "exec/eager.hpp"
#include "io/checksum.hpp"
#include "io/npy.hpp"
#include "model/constants.hpp"
#include "model/node_rewriting.hpp"
#include "ops/base/expressions.hpp"
#include "ops/levels.hpp"
#include "schema/arithmetic.hpp"
#include "schema/math.hpp"
#include "schema/quantization.hpp"
#include "schema/shape.hpp"

namespace nbla::model {
namespace {

// NumPy's numbers, as QuantizeLinear takes them.
constexpr int64_t numpy_int8 = 1, numpy_uint8 = 2;

std::span<const float> elements(const Tensor& dense) {
  return {dense.data(), static_cast<size_t>(dense.shape.count())};
}

bool is_uniform(const Tensor& dense) {
  return std::ranges::all_of(elements(dense), [&](float x) { return x == *dense.data(); });
}

template <class Args>
NodeOutput append_node(std::vector<Node>& nodes, const Args& args, std::vector<NodeOutput> inputs = {}) {
  nodes.push_back({&Args::schema_info, args.make()->arguments(), std::move(inputs)});
  return {static_cast<int>(nodes.size()) - 1};
}

// QuantizeLinear to bytes, and then DequantizeLinear with the same constants.
struct RoundTrip {
  NodeOutput whole_within(std::vector<Node>& nodes, NodeOutput value, double shift) const {
    value = append_node(nodes, schema::Rint{}, {value});
    value = append_node(nodes, schema::MaximumScalar{.val = low - shift}, {value});
    return append_node(nodes, schema::MinimumScalar{.val = high - shift}, {value});
  }

  OpPtr quantize;
  NodeOutput x, scale, zero;
  Tensor scales, zeros;
  DType dtype;
  double low, high;
};

class LevelStorer {
 public:
  LevelStorer(ModelGraph& graph, std::vector<Tensor>& arrays) : graph_(graph), arrays_(arrays) {}

  void run() {
    const size_t count = arrays_.size();
    replace_round_trips(&LevelStorer::append_weights);
    if (arrays_.size() == count) return;
    replace_round_trips(&LevelStorer::append_activations);
    drop_unread(graph_, arrays_);
  }

 private:
  // Each of these says whether it has appended a replacement.
  using Replace = bool (LevelStorer::*)(const RoundTrip&, std::vector<Node>&);

  void replace_round_trips(Replace replace) {
    for (Variant& variant : graph_.variants) {
      rewrite_nodes(graph_, variant, [&](Node node, std::vector<Node>& nodes) {
        const std::optional<RoundTrip> trip = round_trip(node, nodes);
        if (!trip || !(this->*replace)(*trip, nodes)) nodes.push_back(std::move(node));
      });
    }
  }

  // Dense float32, or null if the node is no constant of a fixed shape.
  Tensor constant_of(const Node& node) const {
    if (!node.sized.empty()) return {};
    if (node.op == &ramp_op) return Ramp::from(node.arguments).values().as(DType::float32);
    if (node.op != &array_op) return {};
    exec::EagerBuilder eager;
    const Builder::Scope scope(eager);
    const Value stored = exec::to_value(arrays_[std::get<int64_t>(node.arguments[0])].as(DType::float32));
    return exec::to_tensor(broadcast(stored, std::get<IntList>(node.arguments[1]))).contiguous();
  }

  std::optional<RoundTrip> round_trip(const Node& last, const std::vector<Node>& nodes) const {
    if (last.op != &schema::DequantizeLinear::schema_info) return std::nullopt;
    const Node& first = nodes[last.inputs[0].node];
    if (first.op != &schema::QuantizeLinear::schema_info || !first.sized.empty() ||
        first.inputs[1] != last.inputs[1] || first.inputs[2] != last.inputs[2])
      return std::nullopt;
    const OpPtr op = make_op(*first.op, first.arguments);
    const auto& args = *op->as<schema::QuantizeLinear>();
    const Tensor scales = constant_of(nodes[first.inputs[1].node]),
                 zeros = constant_of(nodes[first.inputs[2].node]);
    if (!scales || !zeros || (args.dtype != numpy_int8 && args.dtype != numpy_uint8)) return std::nullopt;
    const bool is_signed = args.dtype == numpy_int8;
    const double low = (is_signed ? INT8_MIN : 0) + args.narrow_range,
                 high = is_signed ? INT8_MAX : UINT8_MAX;
    const auto is_level = [&](float x) { return x >= low && x <= high && x == std::rint(x); };
    if (!std::ranges::all_of(elements(zeros), is_level)) return std::nullopt;
    const DType dtype = is_signed ? DType::int8 : DType::uint8;
    return RoundTrip{op, first.inputs[0], first.inputs[1], first.inputs[2], scales, zeros, dtype, low, high};
  }

  bool append_weights(const RoundTrip& trip, std::vector<Node>& nodes) {
    const Tensor weights = constant_of(nodes[trip.x.node]);
    if (!weights || !may_be_levels({weights.shape, trip.dtype})) return false;
    exec::EagerBuilder eager;
    const Builder::Scope scope(eager);
    const Values inputs{exec::to_value(weights), exec::to_value(trip.scales), exec::to_value(trip.zeros)};
    const Tensor levels = exec::to_tensor(emit_all(trip.quantize, inputs)[0]).contiguous();
    release_pages(weights.storage);
    if (std::ranges::any_of(elements(levels), [](float x) { return std::isnan(x); })) return false;

    nodes.push_back(
        {&array_op, {store(levels.as(trip.dtype)), IntList(levels.shape), static_cast<int64_t>(trip.dtype)}});
    const NodeOutput bytes{static_cast<int>(nodes.size()) - 1};
    NodeOutput value =
        append_node(nodes, schema::Cast{.dtype = static_cast<int64_t>(DType::float32)}, {bytes});
    if (is_uniform(trip.zeros)) {
      value = append_node(nodes, schema::AddScalar{.val = -*trip.zeros.data()}, {value});
    } else {
      value = append_node(nodes, schema::Sub2{}, {value, trip.whole_within(nodes, trip.zero, 0)});
    }
    append_node(nodes, schema::Mul2{}, {value, trip.scale});
    return true;
  }

  // The kernels round halves to even.
  bool append_activations(const RoundTrip& trip, std::vector<Node>& nodes) {
    if (trip.quantize->as<schema::QuantizeLinear>()->round_mode != "HALF_TO_EVEN" ||
        trip.scales.shape.count() != 1 || trip.zeros.shape.count() != 1)
      return false;
    const double scale = *trip.scales.data();
    const NodeOutput quotient =
        append_node(nodes, schema::Div2{}, {trip.x, append_node(nodes, schema::Scalar{.val = scale})});
    const NodeOutput centred = trip.whole_within(nodes, quotient, *trip.zeros.data());
    append_node(nodes, schema::MulScalar{.val = scale}, {centred});
    return true;
  }

  // Variants share their weights.
  int64_t store(const Tensor& bytes) {
    const StoredArray entry{{bytes.shape, bytes.dtype}, io::checksum(io::bytes_of(bytes))};
    for (int64_t i = 0; i < std::ssize(arrays_); ++i) {
      const auto& [type, checksum] = graph_.arrays[i];
      if (checksum == entry.checksum && type == entry.type && io::bytes_of(arrays_[i]) == io::bytes_of(bytes))
        return i;
    }
    graph_.arrays.push_back(entry);
    arrays_.push_back(bytes);
    return std::ssize(arrays_) - 1;
  }

  ModelGraph& graph_;
  std::vector<Tensor>& arrays_;
};

}  // namespace

void store_levels(ModelGraph& graph, std::vector<Tensor>& arrays) { LevelStorer(graph, arrays).run(); }

}  // namespace nbla::model
