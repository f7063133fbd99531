// activation(product + addend + bias) in one kernel: by cuBLASLt for matrices, and by cuDNN's graph API for a
// convolution. If either refuses when it is to run, the parts run one by one.
#include <cmath>

#include "cuda/fusion_checks.hpp"
#include "cuda/kernels/fallback.hpp"
#include "cuda/kernels/products.hpp"
#include "cuda/libraries/blas.hpp"
#include "cuda/libraries/dnn_graph.hpp"
#include "exec/plan/passes/products.hpp"
#include "ops/base/expressions.hpp"
#include "ops/matmul.hpp"
#include "schema/activation.hpp"
#include "schema/convolution.hpp"
#include "schema/matmul.hpp"

namespace nbla::cuda {
namespace {

using exec::plan::FinishedProduct;

constexpr int bias_operand = ProductOp::bias_input, addend_operand = FinishedProduct::addend_input;

// None if the libraries have no such epilogue.
std::optional<ProductActivation> activation_in(const FinishedProduct::Finish& finish) {
  const kernels::Epilogue& epilogue = finish.epilogue;
  if (epilogue.scale != 1 || epilogue.high != INFINITY || finish.packed_from) return std::nullopt;
  if (epilogue.low == 0 && !finish.activation) return ProductActivation::relu;
  if (epilogue.low != -INFINITY) return std::nullopt;
  if (!finish.activation) return ProductActivation::none;
  return finish.activation->as<schema::GELU>() ? std::optional(ProductActivation::gelu) : std::nullopt;
}

class FinishedKernel : public DeviceKernel {
 public:
  FinishedKernel(const Request& request, const EpilogueKind& kind) : DeviceKernel(request), kind_(kind) {}

 protected:
  void run_in_parts(const Call& call) const {
    const bool half = kind_.precision == Precision::float16 || kind_.precision == Precision::stored_float16;
    run_in_float32(call, {&gpu_, half}, [&](const Values& in) {
      const OpPtr& product = static_cast<const FinishedProduct&>(op()).product();
      Value y = emit_all(product, {in[0], in[1], in[bias_operand]})[0];
      if (in[addend_operand]) y = y + in[addend_operand];
      if (kind_.activation == ProductActivation::relu) y = emit(schema::ReLU{}, y);
      if (kind_.activation == ProductActivation::gelu) y = emit(schema::GELU{}, y);
      return Values{y};
    });
  }

  EpilogueKind kind_;
};

class FinishedMatMul final : public FinishedKernel {
 public:
  using FinishedKernel::FinishedKernel;

  static OpPtr make(const Request& request, const EpilogueKind& kind) {
    const Blas& blas = request.gpu.blas();
    const bool are_matrices = request.inputs[0].ndim() == 2 && request.inputs[1].ndim() == 2;
    if (!are_matrices || !blas.has_epilogues || blas.refused_precisions.contains(kind.precision))
      return nullptr;
    return std::make_shared<FinishedMatMul>(request, kind);
  }

  // The layouts decide the algorithm, and a ReLU's must be the one that was seen to keep a NaN.
  void arrange(Arrangement& arrangement) const override {
    if (kind_.activation != ProductActivation::relu) op().arrange(arrangement);
  }

  void run(const Call& given) const override {
    Call call = given;
    const auto copies = make_readable_by_blas(gpu_, call);
    const auto memory_of = [&](int input) { return call.has(input) ? call.in[input].bytes() : nullptr; };
    const BlasEpilogue epilogue{memory_of(bias_operand), memory_of(addend_operand), kind_.activation};
    if (!gpu_.blas().multiply_and_finish(Products(call).gemm, memory_of(0), memory_of(1), epilogue,
                                         call.out[0].bytes(), kind_.precision))
      run_in_parts(call);
  }
};

AxisOrder channels_innermost(const Shape& shape) { return with_axis_last(shape.ndim(), 1); }
Layout dense_image(const Shape& shape) { return Layout::dense(shape, channels_innermost(shape)); }

// cuDNN's engines match the operations in this order.
DnnGraph convolution_graph(const schema::ConvForward& args, const Values& inputs, const EpilogueKind& kind) {
  DnnGraph graph;
  graph.rule_out(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  if (kind.precision == Precision::float32) graph.rule_out(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  if (kind.precision != Precision::float16) graph.rule_out(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);

  const DType dtype = storage_of(kind.precision);
  const Shape shape = args.shape;
  const auto image = [&](int input, const Shape& sizes) {
    return graph.input(input, dense_image(sizes), dtype);
  };
  std::vector<std::pair<cudnnPointwiseMode_t, std::optional<DnnNode>>> parts;
  if (kind.has_addend) parts.emplace_back(CUDNN_POINTWISE_ADD, image(addend_operand, shape));
  if (kind.has_bias)
    parts.emplace_back(CUDNN_POINTWISE_ADD,
                       image(bias_operand, Shape(shape.ndim(), 1).with_dim(1, shape[1])));
  if (kind.activation == ProductActivation::relu) parts.emplace_back(CUDNN_POINTWISE_RELU_FWD, std::nullopt);
  if (kind.activation == ProductActivation::gelu)
    parts.emplace_back(CUDNN_POINTWISE_GELU_APPROX_TANH_FWD, std::nullopt);

  const DnnNode window = graph.add(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                                   {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT},
                                    {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION},
                                    {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{args.pad.size()}},
                                    {CUDNN_ATTR_CONVOLUTION_DILATIONS, args.dilation},
                                    {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, args.stride},
                                    {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, args.pad},
                                    {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, args.pad}});
  DnnNode y = graph.intermediate(dense_image(shape));
  std::vector<DnnNode> operations{
      graph.add(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0f},
                 {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0f},
                 {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window},
                 {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, image(0, inputs[0].shape())},
                 {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, image(1, inputs[1].shape())},
                 {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y}})};
  for (const auto& part : parts) {
    const DnnNode next = &part == &parts.back() ? graph.output(0, dense_image(shape), dtype)
                                                : graph.intermediate(dense_image(shape));
    operations.push_back(graph.pointwise(part.first, std::exchange(y, next), part.second, next));
  }
  graph.join(operations);
  return graph;
}

class FinishedConvolution final : public FinishedKernel {
 public:
  FinishedConvolution(const Request& request, const EpilogueKind& kind, const DnnPlan& plan)
      : FinishedKernel(request, kind), plan_(plan) {}

  static OpPtr make(const Request& request, const EpilogueKind& kind, const schema::ConvForward& args) {
    const int64_t largest = std::max({request.inputs[0].shape().count(), Shape(args.shape).count()});
    if (args.pad.size() < 2 || largest > INT32_MAX) return nullptr;
    const DnnPlan* const plan = DnnPlan::of(request.gpu, convolution_graph(args, request.inputs, kind));
    return plan ? std::make_shared<FinishedConvolution>(request, kind, *plan) : nullptr;
  }

  void arrange(Arrangement& arrangement) const override {
    const AxisOrder order = channels_innermost(arrangement.output_shape(0));
    for (const int input : {0, 1, addend_operand}) arrangement.require(input, order);
    arrangement.produce(0, order);
  }
  // An engine may write its result before it has read the addend.
  bool can_overwrite(int, int) const override { return false; }
  int64_t workspace(const Call&) const override { return plan_.workspace_bytes(); }

  void run(const Call& given) const override {
    Call call = given;
    const auto copies = align_inputs(gpu_, call);
    if (!plan_.run(call)) run_in_parts(call);
  }

 private:
  const DnnPlan& plan_;
};

}  // namespace

OpPtr make_finished_product(const Request& request) {
  const auto& op = static_cast<const FinishedProduct&>(*request.op);
  const auto* const convolution = op.product()->as<schema::ConvForward>();
  const std::optional<ProductActivation> activation = activation_in(op.finish());
  if (!activation || !(convolution || op.product()->as<schema::MatMul>())) return nullptr;
  const Values& in = request.inputs;
  const EpilogueKind kind{convolution != nullptr, bool(in[bias_operand]), bool(in[addend_operand]),
                          *activation, request.product_precision()};
  if (!kind.is_offered() || in[0].shape().count() == 0 || in[1].shape().count() == 0) return nullptr;
  const OpPtr kernel = convolution ? FinishedConvolution::make(request, kind, *convolution)
                                   : FinishedMatMul::make(request, kind);
  const bool is_right = kernel && (kind.activation != ProductActivation::relu || keeps_nan(request)) &&
                        is_trusted(request.gpu, kind);
  return is_right ? kernel : nullptr;
}

}  // namespace nbla::cuda
