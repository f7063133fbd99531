// Matrix products and convolutions, which NVIDIA's libraries compute.
#include "cuda/kernels/products.hpp"

#include "core/copy.hpp"
#include "cuda/kernel.hpp"
#include "cuda/kernels/fallback.hpp"
#include "cuda/libraries/blas.hpp"
#include "cuda/libraries/dnn.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "schema/convolution.hpp"
#include "schema/matmul.hpp"

namespace nbla::cuda {
namespace {

using kernels::ConvPass;

constexpr int bias_input = 2;

// Puts a contiguous copy in the view's place, and gives its memory.
Tensor make_contiguous(Gpu& gpu, View& view) {
  const Tensor dense = gpu.temporary(view.shape, view.dtype);
  copy(view, dense);
  view = dense;
  return dense;
}

void multiply(Gpu& gpu, const schema::MatMul&, const Call& given, Precision precision) {
  Call call = given;
  const View& c = call.out[0];
  const View* const bias = call.has(bias_input) ? &call.in[bias_input] : nullptr;
  if (call.in[0].shape.dim(-1) == 0) return bias ? copy(*bias, c) : fill(c, 0);
  const auto copies = make_readable_by_blas(gpu, call);
  const Products products(call);
  const void *const left = call.in[0].bytes(), *const right = call.in[1].bytes();
  if (bias &&
      gpu.blas().multiply_and_finish(products.gemm, left, right, {bias->bytes()}, c.bytes(), precision))
    return;
  if (bias) copy(*bias, c);
  gpu.blas().multiply(products.gemm, left, right, c.bytes(), bias, precision);
}

OpPtr make_product(const Request& request) {
  const Precision precision = request.product_precision();
  if (request.gpu.blas().refused_precisions.contains(precision)) return nullptr;
  return PlainKernel<schema::MatMul, multiply>::make({request.gpu, request.op, request.inputs, precision});
}

// Where x, the weights and y are in a pass. The result counts as operand 2.
struct Roles {
  int x, weights, y;
};

constexpr Roles roles_in(ConvPass pass) {
  if (pass == ConvPass::forward) return {0, 1, 2};
  return pass == ConvPass::data_gradient ? Roles{2, 1, 0} : Roles{0, 2, 1};
}

template <class Args, ConvPass pass>
class ConvolutionKernel final : public DeviceKernel {
 public:
  ConvolutionKernel(const Request& request, std::shared_ptr<const DnnConvolution> convolution)
      : DeviceKernel(request), convolution_(std::move(convolution)) {}

  static OpPtr make(const Request& request) {
    const Args& args = *request.op->as<Args>();
    const Shape shapes[] = {request.inputs[0].shape(), request.inputs[1].shape(), args.shape};
    auto convolution = request.gpu.dnn().prepare(
        describe_conv(args, shapes[roles.x], shapes[roles.weights], shapes[roles.y]), pass,
        request.product_precision());
    return convolution ? std::make_shared<ConvolutionKernel>(request, std::move(convolution)) : nullptr;
  }

  void arrange(Arrangement& a) const override {
    const AxisOrder channels_last = with_axis_last(a.output_shape(0).ndim(), 1);
    a.require(0, channels_last);
    a.require(1, channels_last);
    a.produce(0, channels_last);
  }

  int64_t workspace(const Call&) const override { return round_up(convolution_->workspace_bytes(), 64); }

  void run(const Call& given) const override {
    Call call = given;
    const auto copies = align_inputs(gpu_, call);
    const View& result = call.out[0];
    const auto copy_bias = [&] {
      const View& bias = call.in[bias_input];
      copy(bias.with(*bias.reshaped(bias.shape + IntList(result.shape.ndim() - 2, 1))), result);
    };
    const FunctionRef<void()> start_result = copy_bias;
    void* const operands[] = {call.in[0].bytes(), call.in[1].bytes(), result.bytes()};
    if (!convolution_->run(operands[roles.x], operands[roles.weights], operands[roles.y],
                           call.has(bias_input) ? &start_result : nullptr, call.workspace))
      run_on_host(gpu_, original(), call);
  }

 private:
  static constexpr Roles roles = roles_in(pass);

  std::shared_ptr<const DnnConvolution> convolution_;
};

}  // namespace

// b comes first, since its layout decides whether a batch counts as more rows of a.
std::array<Tensor, 2> make_readable_by_blas(Gpu& gpu, Call& call) {
  const Tensor b = Blas::can_read_b(Products(call).gemm) ? Tensor() : make_contiguous(gpu, call.in[1]);
  const Tensor a = Blas::can_read_a(Products(call).gemm) ? Tensor() : make_contiguous(gpu, call.in[0]);
  return {a, b};
}

NBLA_KERNEL_MAKER(MatMul, make_product)
NBLA_KERNEL_MAKER(ConvForward, ConvolutionKernel<schema::ConvForward, ConvPass::forward>::make)
NBLA_KERNEL_MAKER(ConvDataGradient,
                  ConvolutionKernel<schema::ConvDataGradient, ConvPass::data_gradient>::make)
NBLA_KERNEL_MAKER(ConvWeightGradient,
                  ConvolutionKernel<schema::ConvWeightGradient, ConvPass::weight_gradient>::make)

}  // namespace nbla::cuda
