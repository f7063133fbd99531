// Attention and its gradient in 16 bits, each as one operation of cuDNN's graph API. Where there is no
// kernel, the planner keeps the products and the softmax.
#include "schema/attention.hpp"

#include <cmath>

#include "cuda/fusion_checks.hpp"
#include "cuda/kernel.hpp"
#include "cuda/kernels/fallback.hpp"
#include "cuda/libraries/dnn_graph.hpp"

// Older headers do not name its masks.
#if CUDNN_VERSION >= 92100

namespace nbla::cuda {
namespace {

enum AttentionInput { q, keys, v, mask, dy, log_sums, y };

// In memory an array is (batch, position, head, feature), as when heads are split off by a transposition.
AxisOrder order_of_heads(int ndim, bool is_transposed) {
  AxisOrder order = ndim == 4 ? AxisOrder{0, 2, 1, 3} : iota(ndim);
  for (int64_t& axis : order) {
    if (is_transposed && axis >= ndim - 2) axis = 2 * ndim - 3 - axis;
  }
  return order;
}

class AttentionGraph {
 public:
  AttentionGraph(const Values& inputs, double scale, bool causal)
      : inputs_(inputs), dtype_(inputs[q].dtype()), scale_(scale), causal_(causal) {}

  DnnGraph forward() {
    std::vector<DnnAttribute> attributes{
        {CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, input(q)},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, input(keys)},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, input(v)},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, graph_.number(scale_)},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, graph_.output(0, heads(rows_of(sizes(v).dim(-1))), dtype_)},
        {CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC,
         graph_.output(1, Layout::dense(rows_of(1)), DType::float32)}};
    if (const auto masking = describe_masking()) {
      attributes.emplace_back(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH, masking->operations);
      attributes.emplace_back(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID, int64_t(masking->scores));
      attributes.emplace_back(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID, int64_t(masking->masked));
    }
    graph_.join({graph_.add(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR, attributes)});
    return graph_;
  }

  DnnGraph gradient() {
    const auto gradient_of = [&](AttentionInput which) {
      return graph_.output(which, heads(sizes(which)), dtype_);
    };
    std::vector<DnnAttribute> attributes{{CUDNN_ATTR_OPERATION_SDPA_BWD_QDESC, input(q)},
                                         {CUDNN_ATTR_OPERATION_SDPA_BWD_KDESC, input(keys)},
                                         {CUDNN_ATTR_OPERATION_SDPA_BWD_VDESC, input(v)},
                                         {CUDNN_ATTR_OPERATION_SDPA_BWD_ODESC, input(y)},
                                         {CUDNN_ATTR_OPERATION_SDPA_BWD_DODDESC, input(dy)},
                                         {CUDNN_ATTR_OPERATION_SDPA_BWD_STATSDESC,
                                          graph_.input(log_sums, Layout::dense(rows_of(1)), DType::float32)},
                                         {CUDNN_ATTR_OPERATION_SDPA_BWD_SCALEDESC, graph_.number(scale_)},
                                         {CUDNN_ATTR_OPERATION_SDPA_BWD_DQDESC, gradient_of(q)},
                                         {CUDNN_ATTR_OPERATION_SDPA_BWD_DKDESC, gradient_of(keys)},
                                         {CUDNN_ATTR_OPERATION_SDPA_BWD_DVDESC, gradient_of(v)}};
    if (const auto masking = describe_masking()) {
      attributes.emplace_back(CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH, masking->operations);
      attributes.emplace_back(CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH_INPUT_UID, int64_t(masking->scores));
      attributes.emplace_back(CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH_OUTPUT_UID, int64_t(masking->masked));
    }
    graph_.join({graph_.add(CUDNN_BACKEND_OPERATION_SDPA_BWD_DESCRIPTOR, attributes)});
    return graph_;
  }

  // cuDNN's triangle starts at the first key, its gradient sums over shared heads, and it counts in 32 bits.
  bool is_possible(bool is_gradient) const {
    if (causal_ && (inputs_[mask] || sizes(q)[2] != sizes(keys)[2])) return false;
    return std::ranges::all_of(std::array{q, keys, v}, [&](AttentionInput which) {
      const Shape own = sizes(which);
      return own[0] == sizes(q)[0] && (!is_gradient || own[1] == sizes(q)[1]) && own.count() <= INT32_MAX;
    });
  }

 private:
  // The operations that cuDNN applies to the scaled scores.
  struct ScoreSubgraph {
    DnnNode operations, scores, masked;
  };

  // As (batch, heads, rows, columns). A single leading axis is the batch.
  Shape sizes(AttentionInput which) const {
    const int ndim = inputs_[q].ndim();
    Shape shape = Shape(ndim - inputs_[which].ndim(), 1) + inputs_[which].shape();
    if (which == keys) std::swap(shape[ndim - 2], shape[ndim - 1]);
    while (shape.ndim() < 4) shape.insert(shape.ndim() - 2, 1);
    return shape;
  }
  Shape rows_of(int64_t length) const { return sizes(q).with_dim(-1, length); }
  static Layout heads(const Shape& shape) { return Layout::dense(shape, order_of_heads(4, false)); }
  DnnNode input(AttentionInput which) { return graph_.input(which, heads(sizes(which)), dtype_); }

  std::optional<ScoreSubgraph> describe_masking() {
    if (!causal_ && !inputs_[mask]) return std::nullopt;
    const Layout all_scores = Layout::dense(rows_of(sizes(keys)[2]));
    const DnnNode scores = graph_.intermediate(all_scores), masked = graph_.intermediate(all_scores);
    if (!causal_) {
      const DnnNode added = graph_.input(mask, Layout::dense(sizes(mask)), DType::float32);
      return {{graph_.join({graph_.pointwise(CUDNN_POINTWISE_ADD, scores, added, masked)}), scores, masked}};
    }
    // A score stays where row >= column.
    const DnnNode triangle =
        graph_.add(CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR,
                   {{CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC, scores},
                    {CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC, graph_.number(-INFINITY)},
                    {CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE, CUDNN_POINTWISE_CMP_GE},
                    {CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC, masked}});
    return {{graph_.join({triangle}), scores, masked}};
  }

  const Values& inputs_;
  DType dtype_;
  float scale_;
  bool causal_;
  DnnGraph graph_;
};

class AttentionKernel final : public DeviceKernel {
 public:
  AttentionKernel(const Request& request, const DnnPlan& plan, bool is_gradient)
      : DeviceKernel(request), plan_(plan), is_gradient_(is_gradient) {}

  static OpPtr make(const Request& request, double scale, bool causal, bool is_gradient) {
    if (request.inputs[q].dtype() == DType::float32) return nullptr;
    AttentionGraph graph(request.inputs, scale, causal);
    if (!graph.is_possible(is_gradient)) return nullptr;
    const DnnPlan* const plan = DnnPlan::of(request.gpu, is_gradient ? graph.gradient() : graph.forward());
    const AttentionKind kind{is_gradient, causal, bool(request.inputs[mask]), request.product_precision()};
    return plan && is_trusted(request.gpu, kind)
               ? std::make_shared<AttentionKernel>(request, *plan, is_gradient)
               : nullptr;
  }

  void arrange(Arrangement& arrangement) const override {
    const int ndim = arrangement.input(q).shape.ndim();
    for (const AttentionInput which : {q, keys, v, dy, y}) {
      if (arrangement.has_input(which)) arrangement.require(which, order_of_heads(ndim, which == keys));
    }
    for (int output = 0; output < (is_gradient_ ? 3 : 1); ++output)
      arrangement.produce(output, order_of_heads(ndim, output == keys));
  }
  int64_t workspace(const Call&) const override { return plan_.workspace_bytes(); }

  void run(const Call& given) const override {
    Call call = given;
    const auto copies = align_inputs(gpu_, call);
    if (!plan_.run(call)) run_on_host(gpu_, original(), call);
  }

 private:
  const DnnPlan& plan_;
  bool is_gradient_;
};

OpPtr make_attention(const Request& request) {
  const auto& args = *request.op->as<schema::Attention>();
  return args.zeroes_nan ? nullptr : AttentionKernel::make(request, args.scale, args.causal, false);
}

OpPtr make_attention_gradient(const Request& request) {
  const auto& args = *request.op->as<schema::AttentionGradient>();
  return request.inputs[y] ? AttentionKernel::make(request, args.scale, args.causal, true) : nullptr;
}

}  // namespace

NBLA_KERNEL_MAKER(Attention, make_attention)
NBLA_KERNEL_MAKER(AttentionGradient, make_attention_gradient)

}  // namespace nbla::cuda

#endif
