#include "ops/pooling.hpp"

#include "core/copy.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "ops/window.hpp"
#include "schema/pooling.hpp"

namespace nbla::ops {
namespace {

using kernels::PoolWeights;

template <class Args>
Shape pooled_shape(const Args& args, const Shape& x) {
  const int rank = args.kernel.size(), first = first_pooled_axis(args, x.ndim());
  NBLA_REQUIRE(rank >= 1 && rank <= kernels::window_rank, "kernel must have 1 to 3 entries, got {}",
               args.kernel);
  NBLA_REQUIRE(first >= 0, "x must have at least {} axes for kernel {}, got {}", x.ndim() - first,
               args.kernel, x);
  check_window_argument("kernel", args.kernel, rank, 1);
  check_window_argument("stride", args.stride, rank, 1);
  check_window_argument("pad", args.pad, rank, 0);
  Shape y = x;
  for (int i = 0; i < rank; ++i) {
    const int64_t size = x[first + i], room = size + 2 * args.pad[i] - args.kernel[i];
    NBLA_REQUIRE(size > 0 && (room >= 0 || !args.ignore_border), "kernel {} does not fit in x {} with pad {}",
                 args.kernel, x, args.pad);
    y[first + i] =
        args.ignore_border ? room / args.stride[i] + 1 : ceil_div(size + args.pad[i], args.stride[i]);
  }
  return y;
}

void check_tap_count(const IntList& kernel) {
  double taps = 1;  // they are numbered in float32
  for (const int64_t size : kernel) taps *= static_cast<double>(size);
  NBLA_REQUIRE(taps <= 0x1p24, "a window may have at most 2^24 elements, got kernel {}", kernel);
}

template <class Args>
schema::LinearPooling linear(const Args& args, PoolWeights weights, bool transposed, const Shape& shape) {
  return {args.kernel, args.stride, args.pad, args.channel_last, static_cast<int64_t>(weights),
          transposed,  shape};
}

// A window is added up element by element in float32, which loses digits as the sum grows. So a large one is
// pooled along one axis after the other.
template <class Args>
Value sum_windows(const Args& args, PoolWeights weights, Value x) {
  constexpr int64_t most_at_once = 64 * 64;
  const Shape y = pooled_shape(args, x.shape());
  const int rank = args.kernel.size(), first = first_pooled_axis(args, x.ndim());
  int64_t elements = 1;
  for (int i = 0; i < rank; ++i) elements *= std::min(args.kernel[i], x.dim(first + i));
  if (elements <= most_at_once) return emit(linear(args, weights, false, y), x);
  for (int i = 0; i < rank; ++i) {
    schema::SumPooling line{IntList(rank, 1), IntList(rank, 1), true, IntList(rank, 0), args.channel_last};
    line.kernel[i] = args.kernel[i];
    line.stride[i] = args.stride[i];
    line.pad[i] = args.pad[i];
    x = emit(linear(line, weights, false, x.shape().with_dim(first + i, y[first + i])), x);
  }
  return x;
}

}  // namespace

struct MaxPooling : Kernel<schema::MaxPooling> {
  static constexpr int taps_output = 1;

  Types infer(const Values& in) const override {
    const Shape y = pooled_shape(*this, in[0].shape());
    check_tap_count(kernel);
    return {{y}, {y}};
  }
  // The taps stay in logical order if x is, and the gradient follows them, so that it comes out like x.
  void arrange(Arrangement& a) const override {
    arrange_channels_last(*this, a);
    if (a.conversion(0) && a.input(0).is_contiguous()) a.produce(taps_output, iota(a.input(0).shape.ndim()));
  }
  int64_t workspace(const Call& call) const override {
    return call.out[0].strides == call.out[taps_output].strides ? 0
                                                                : call.out[0].shape.count() * sizeof(float);
  }
  void run(const Call& call) const override {
    const View &y = call.out[0], &taps = call.out[taps_output];
    const View found = call.workspace ? View(Layout(y), DType::float32, call.workspace) : taps;
    kernels::max_pool(describe_pool(*this, call.in[0].shape, y.shape), call.in[0].data(), y.data(),
                      found.data());
    if (call.workspace) copy(found, taps);
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::output(taps_output); }
  void grad(Grad& g) const override {
    g.add(0, emit(linear(*this, PoolWeights::chosen_tap, true, g.input_shape(0)), g.dy(),
                  g.output(taps_output)));
  }
};
NBLA_DEFINE_OP(MaxPooling)

struct LinearPooling : Kernel<schema::LinearPooling> {
  Types infer(const Values& in) const override {
    const Shape &given = in[0].shape(), result = shape;
    const Shape &x = transposed ? result : given, &y = transposed ? given : result;
    result.validate();
    const auto pooled = [&](bool ignore_border) {
      return pooled_shape(schema::SumPooling{kernel, stride, ignore_border, pad, channel_last}, x);
    };
    NBLA_REQUIRE(y == pooled(false) || y == pooled(true), "pooling shape {} does not give {}", x, y);
    check_enumerator("weights", weights, PoolWeights::chosen_tap);
    const bool chooses = static_cast<PoolWeights>(weights) == PoolWeights::chosen_tap;
    NBLA_REQUIRE(static_cast<bool>(in[1]) == chooses, "taps must be given for a maximum, and only then");
    check_shape("taps", in[1], y);
    if (chooses) check_tap_count(kernel);
    return {{result}};
  }
  // The gradient of a maximum can also work plane by plane. Taps with one position fit either way.
  bool on_planes(const Layout& taps) const {
    return transposed && !channel_last && taps.is_contiguous() &&
           taps.shape.count(first_pooled_axis(*this, shape.size()), shape.size()) > 1;
  }
  void arrange(Arrangement& a) const override {
    if (!a.has_input(1) || !on_planes(a.input(1))) arrange_channels_last(*this, a);
  }
  void run(const Call& call) const override {
    const Shape& in = call.in[0].shape;
    const kernels::Pool pool = transposed ? describe_pool(*this, shape, in) : describe_pool(*this, in, shape);
    if (call.has(1) && on_planes(call.in[1])) {
      return kernels::scatter_to_taps(pool, call.in[1].data(), call.in[0].data(), call.out[0].data());
    }
    const auto& kernel = transposed ? kernels::linear_pool_transposed : kernels::linear_pool;
    kernel(pool, static_cast<PoolWeights>(weights), call.has(1) ? call.in[1].data() : nullptr,
           call.in[0].data(), call.out[0].data());
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override {
    g.add(0, emit(linear(*this, static_cast<PoolWeights>(weights), !transposed, g.input_shape(0)), g.dy(),
                  g.input(1)));
  }
};
NBLA_DEFINE_OP(LinearPooling)

struct MaxPoolingBackward : Composite<schema::MaxPoolingBackward> {
  Values expand(const Values& in) const override {
    const Value &dy = in[0], &x = in[1];
    const Values pooled = emit_all(schema::MaxPooling{kernel, stride, ignore_border, pad, channel_last}, {x});
    const Value& taps = pooled[MaxPooling::taps_output];
    NBLA_REQUIRE(dy.shape() == taps.shape(), "dy must have the pooled shape {} of x {}, got {}", taps.shape(),
                 x.shape(), dy.shape());
    return {emit(linear(*this, PoolWeights::chosen_tap, true, x.shape()), dy, taps)};
  }
};
NBLA_DEFINE_OP(MaxPoolingBackward)

struct AveragePooling : Composite<schema::AveragePooling> {
  Values expand(const Values& in) const override {
    const PoolWeights weights = including_pad ? PoolWeights::mean_with_padding : PoolWeights::mean;
    return {sum_windows(*this, weights, in[0])};
  }
};
NBLA_DEFINE_OP(AveragePooling)

struct SumPooling : Composite<schema::SumPooling> {
  Values expand(const Values& in) const override { return {sum_windows(*this, PoolWeights::sum, in[0])}; }
};
NBLA_DEFINE_OP(SumPooling)

struct GlobalAveragePooling : Composite<schema::GlobalAveragePooling> {
  Values expand(const Values& in) const override {
    const Value& x = in[0];
    NBLA_REQUIRE(x.ndim() >= 2, "x must have shape (batch, channels, ...), got {}", x.shape());
    const IntList space = Shape(iota(x.ndim())).slice(2, x.ndim());
    return {reshape(mean(x, space), {x.dim(0), x.dim(1), 1, 1})};
  }
};
NBLA_DEFINE_OP(GlobalAveragePooling)

}  // namespace nbla::ops
