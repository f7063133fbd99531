#include "schema/convolution.hpp"

#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/product_op.hpp"
#include "ops/convolution.hpp"
#include "ops/window.hpp"

namespace nbla::ops {
namespace {

using kernels::ConvPass;

// Another pass of the same convolution, with a result of `shape`.
template <class Pass, class Args>
Value pass(const Args& args, const Shape& shape, const Value& a, const Value& b, const Value& bias = {}) {
  return emit(Pass{args.pad, args.stride, args.dilation, args.group, shape}, a, b, bias);
}

Value bias_gradient(const Value& dy) {
  IntList axes = iota(dy.ndim());
  axes.erase(1);
  return reshape(sum(dy, axes), {dy.dim(1)});
}

// The shapes that the three passes of one convolution share. x may be larger than y needs.
template <class Args>
void check_pass(const Args& args, const Shape& x, const Shape& weight, const Shape& y) {
  const int rank = x.ndim() - 2;
  check_number("the number of spatial axes", rank, 1, kernels::window_rank);
  for (const Shape* shape : {&x, &weight, &y}) {
    shape->validate();
    NBLA_REQUIRE(shape->ndim() == x.ndim() && shape->count() > 0,
                 "x, weight and y must have one rank and not be empty, got {}, {} and {}", x, weight, y);
  }
  check_window_argument("pad", args.pad, rank, 0);
  check_window_argument("stride", args.stride, rank, 1);
  check_window_argument("dilation", args.dilation, rank, 1);
  check_window_argument("the kernel", weight.slice(2, rank + 2), rank, 1);
  bool fits = x[0] == y[0] && x[1] % weight[1] == 0 && x[1] / weight[1] == args.group && y[1] == weight[0] &&
              y[1] % args.group == 0;
  for (int i = 0; i < rank; ++i) {
    const int64_t room = x[2 + i] + 2 * args.pad[i] - args.dilation[i] * (weight[2 + i] - 1) - 1;
    fits = fits && room >= 0 && y[2 + i] <= room / args.stride[i] + 1;
  }
  NBLA_REQUIRE(fits, "these arguments and weight {} do not lead from x {} to y {}", weight, x, y);
}

// The two passes that make an image from an image and the weights.
template <class Args, ConvPass which>
struct ImagePass : Product<Args> {
  static constexpr bool forward = which == ConvPass::forward;

  kernels::Conv conv(const Call& call) const {
    const Shape &in = call.in[0].shape, &out = call.out[0].shape;
    return describe_conv(*this, forward ? in : out, call.in[1].shape, forward ? out : in);
  }

  Types infer(const Values& in) const override {
    const Shape &given = in[0].shape(), result = this->shape;
    check_pass(*this, forward ? given : result, in[1].shape(), forward ? result : given);
    check_shape("bias", in[2], {result[1]});
    return {{result}};
  }
  void arrange(Arrangement& a) const override {
    a.require(0, with_axis_last(this->shape.size(), 1));
    a.produce(0, with_axis_last(this->shape.size(), 1));
  }

  int channel_axis(int) const override { return 1; }
  std::optional<int> weights_channel_axis(int) const override {
    if (forward) return 0;
    return this->group == 1 ? std::optional(1) : std::nullopt;
  }
  int64_t packed_floats(const Call& call) const override {
    return kernels::conv_packed_floats(conv(call), which);
  }
  int64_t packed_format(const Call& call) const override {
    return kernels::conv_packed_format(conv(call), which);
  }
  void pack(const Call& call, float* packed) const override {
    kernels::conv_pack(conv(call), which, call.in[1].data(), packed);
  }

  int64_t workspace_with(const Call& call, bool packed) const override {
    return kernels::conv_workspace(conv(call), which, packed);
  }
  void multiply(const Call& call, const kernels::Epilogue& epilogue, const float* packed) const override {
    const auto& kernel = forward ? kernels::conv_forward : kernels::conv_data_gradient;
    const kernels::ConvWeights weights{packed ? packed : call.in[1].data(), packed != nullptr};
    kernel(conv(call), call.in[0].data(), weights, call.out[0].data(), epilogue, call.workspace);
  }
  double flops(const Call& call) const override {
    return convolution_flops(call.in[1].shape, forward ? call.out[0].shape : call.in[0].shape);
  }

  Reads grad_reads(const GradQuery& q) const override {
    return q.if_wanted(0, Reads::input(1)) | q.if_wanted(1, Reads::input(0));
  }
  void grad(Grad& g) const override {
    using Transposed = std::conditional_t<forward, schema::ConvDataGradient, schema::ConvForward>;
    if (g.wants(2)) g.add(2, bias_gradient(g.dy()));
    if (g.wants(1)) {
      const Value x = forward ? g.input(0) : g.dy(), y = forward ? g.dy() : g.input(0);
      g.add(1, pass<schema::ConvWeightGradient>(*this, g.input_shape(1), x, y));
    }
    if (g.wants(0)) g.add(0, pass<Transposed>(*this, g.input_shape(0), g.dy(), g.input(1)));
  }
};

// The operands of a public op as the passes take them: channels first, with one batch axis.
struct Operands {
  template <class Args>
  Operands(const Args& args, const Values& in) : bias(in[2]), channel_last(args.channel_last) {
    const Shape& given = in[0].shape();
    const int base = given.axis(args.base_axis, "base_axis");
    rank = given.ndim() - base - 1;
    NBLA_REQUIRE(rank >= 1 && rank <= kernels::window_rank,
                 "x must have channels and 1 to 3 spatial axes from base_axis {} on, got {}", args.base_axis,
                 given);
    NBLA_REQUIRE(in[1].ndim() == rank + 2, "weight must have {} axes for x {} and base_axis {}, got {}",
                 rank + 2, given, args.base_axis, in[1].shape());
    NBLA_REQUIRE(in[1].shape().count() > 0, "weight must not be empty, got {}", in[1].shape());
    check_window_argument("pad", args.pad, rank, 0);
    check_window_argument("stride", args.stride, rank, 1);
    check_window_argument("dilation", args.dilation, rank, 1);
    NBLA_REQUIRE(args.group >= 1 && in[1].dim(0) % args.group == 0,
                 "group must be positive and divide the first size of weight {}, got {}", in[1].shape(),
                 args.group);
    batch = given.slice(0, base);
    x = reshape(in[0], Shape{batch.count()} + given.slice(base, given.ndim()));
    x = channel_last ? move_axis(x, -1, 1) : x;
    weight = channel_last ? move_axis(in[1], -1, 1) : in[1];
    check_window_argument("the kernel", weight.shape().slice(2, rank + 2), rank, 1);
    for (int i = 0; i < rank; ++i) reach.push_back(args.dilation[i] * (weight.dim(2 + i) - 1) + 1);
  }

  void check_channels(const Values& in, int64_t channels, int64_t maps) const {
    const bool looks_last = !channel_last && in[0].dim(-1) == channels;
    NBLA_REQUIRE(x.dim(1) == channels, "weight {} takes {} input channels, but x {} has {} on axis {}.{}",
                 in[1].shape(), channels, in[0].shape(), x.dim(1),
                 channel_last ? in[0].ndim() - 1 : batch.ndim(),
                 looks_last ? " If x is channels-last, pass channel_last=True." : "");
    NBLA_REQUIRE(!bias || bias.shape() == Shape{maps}, "bias must have shape {}, got {}", Shape{maps},
                 bias.shape());
  }

  Value bias_alone(const Shape& shape) const {
    return broadcast(bias ? reshape(bias, bias.shape() + IntList(rank, 1)) : Value(0), shape);
  }

  template <class Pass, class Args>
  Value apply(const Args& args, const Shape& shape) const {
    // The kernels take no empty arrays.
    Value y = x.shape().count() == 0 ? bias_alone(shape) : pass<Pass>(args, shape, x, weight, bias);
    y = channel_last ? move_axis(y, 1, -1) : y;
    return reshape(y, batch + y.shape().slice(1, y.ndim()));
  }

  Value x, weight, bias;
  bool channel_last;
  Shape batch;
  int rank;
  IntList reach;  // of the dilated kernel
};

}  // namespace

using ConvForward = ImagePass<schema::ConvForward, ConvPass::forward>;
NBLA_DEFINE_OP(ConvForward)

using ConvDataGradient = ImagePass<schema::ConvDataGradient, ConvPass::data_gradient>;
NBLA_DEFINE_OP(ConvDataGradient)

struct ConvWeightGradient : Kernel<schema::ConvWeightGradient> {
  kernels::Conv conv(const Call& call) const {
    return describe_conv(*this, call.in[0].shape, shape, call.in[1].shape);
  }

  Types infer(const Values& in) const override {
    check_pass(*this, in[0].shape(), shape, in[1].shape());
    return {{shape}};
  }
  void arrange(Arrangement& a) const override {
    for (int i = 0; i < 2; ++i) a.require(i, with_axis_last(shape.size(), 1));
  }
  int64_t workspace(const Call& call) const override {
    return kernels::conv_workspace(conv(call), ConvPass::weight_gradient, false);
  }
  void run(const Call& call) const override {
    kernels::conv_weight_gradient(conv(call), call.in[0].data(), call.in[1].data(), call.out[0].data(),
                                  call.workspace);
  }
  double flops(const Call& call) const override { return convolution_flops(shape, call.in[1].shape); }

  Reads grad_reads(const GradQuery& q) const override {
    return q.if_wanted(0, Reads::input(1)) | q.if_wanted(1, Reads::input(0));
  }
  void grad(Grad& g) const override {
    if (g.wants(0)) g.add(0, pass<schema::ConvDataGradient>(*this, g.input_shape(0), g.input(1), g.dy()));
    if (g.wants(1)) g.add(1, pass<schema::ConvForward>(*this, g.input_shape(1), g.input(0), g.dy()));
  }
};
NBLA_DEFINE_OP(ConvWeightGradient)

struct Convolution : Composite<schema::Convolution> {
  Values expand(const Values& in) const override {
    const Operands operands(*this, in);
    Shape y{operands.x.dim(0), operands.weight.dim(0)};
    operands.check_channels(in, operands.weight.dim(1) * group, y[1]);
    for (int i = 0; i < operands.rank; ++i) {
      const int64_t room = operands.x.dim(2 + i) + 2 * pad[i] - operands.reach[i];
      NBLA_REQUIRE(room >= 0, "the kernel of weight {} spans {}, which does not fit in x {} with pad {}",
                   in[1].shape(), operands.reach, in[0].shape(), pad);
      y.push_back(room / stride[i] + 1);
    }
    return {operands.apply<schema::ConvForward>(*this, y)};
  }
};
NBLA_DEFINE_OP(Convolution)

struct Deconvolution : Composite<schema::Deconvolution> {
  Values expand(const Values& in) const override {
    const Operands operands(*this, in);
    check_window_argument("output_padding", output_padding, operands.rank, 0);
    Shape y{operands.x.dim(0), operands.weight.dim(1) * group};
    operands.check_channels(in, operands.weight.dim(0), y[1]);
    for (int i = 0; i < operands.rank; ++i) {
      Shape{operands.x.dim(2 + i), stride[i]}.validate();
      y.push_back((operands.x.dim(2 + i) - 1) * stride[i] + operands.reach[i] - 2 * pad[i] +
                  output_padding[i]);
      NBLA_REQUIRE(y.back() > 0, "pad {} leaves nothing of the result for x {} and weight {}", pad,
                   in[0].shape(), in[1].shape());
    }
    return {operands.apply<schema::ConvDataGradient>(*this, y)};
  }
};
NBLA_DEFINE_OP(Deconvolution)

}  // namespace nbla::ops
