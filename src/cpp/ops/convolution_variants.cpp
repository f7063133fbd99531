// Convolutions that are the plain ones with other arguments, or with more steps around them.
#include "schema/convolution_variants.hpp"

#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "ops/window.hpp"
#include "schema/activation.hpp"
#include "schema/convolution.hpp"
#include "schema/normalization.hpp"
#include "schema/padding.hpp"

namespace nbla::ops {
namespace {

// Checks that there are `per_channel` kernels for each channel, and gives them the axis that groups need.
Value grouped_weight(const Value& x, const Value& weight, int64_t base_axis, int64_t per_channel) {
  const int axis = x.shape().axis(base_axis, "base_axis");
  NBLA_REQUIRE(weight.ndim() == x.ndim() - axis && weight.dim(0) % per_channel == 0 &&
                   weight.dim(0) / per_channel == x.dim(axis),
               "weight must have shape ({} * {}, *kernel) with {} axes for x {} and base_axis {}, got {}",
               x.dim(axis), per_channel, x.ndim() - axis, x.shape(), base_axis, weight.shape());
  Shape shape = weight.shape();
  shape.insert(1, 1);
  return reshape(weight, shape);
}

}  // namespace

struct DepthwiseConvolution : Composite<schema::DepthwiseConvolution> {
  Values expand(const Values& in) const override {
    NBLA_REQUIRE(multiplier >= 1, "multiplier must be positive, got {}", multiplier);
    const Value weight = grouped_weight(in[0], in[1], base_axis, multiplier);
    const int64_t groups = weight.dim(0) / multiplier;
    return {emit(schema::Convolution{base_axis, pad, stride, dilation, groups}, in[0], weight, in[2])};
  }
};
NBLA_DEFINE_OP(DepthwiseConvolution)

struct DepthwiseDeconvolution : Composite<schema::DepthwiseDeconvolution> {
  Values expand(const Values& in) const override {
    const Value weight = grouped_weight(in[0], in[1], base_axis, 1);
    NBLA_REQUIRE(divisor >= 1 && weight.dim(0) % divisor == 0,
                 "divisor must be positive and divide the {} channels, got {}", weight.dim(0), divisor);
    const schema::Deconvolution deconvolution{
        base_axis, pad, stride, dilation, weight.dim(0) / divisor, false, IntList(pad.size(), 0)};
    return {emit(deconvolution, in[0], weight, in[2])};
  }
};
NBLA_DEFINE_OP(DepthwiseDeconvolution)

struct FusedConvolution : Composite<schema::FusedConvolution> {
  enum Input { x, weight, bias, beta, gamma, mean, variance, z };

  Value convolve(const Values& in) const {
    schema::Convolution convolution{base_axis, pad, stride, dilation, group, channel_last};
    const int axes = in[x].ndim() - in[x].shape().axis(base_axis, "base_axis") - 1;
    NBLA_REQUIRE(pad.size() == axes || pad.size() == 2 * axes,
                 "pad must have an entry for each of the {} spatial axes, or for each side of them, got {}",
                 axes, pad);
    check_window_argument("pad", pad, pad.size(), 0);
    const bool is_symmetric = pad.size() == axes;
    if (is_symmetric && pad_mode == "constant" && constant_value == 0)
      return emit(convolution, in[x], in[weight], in[bias]);
    IntList widths;
    for (const int64_t width : pad) widths.append(IntList(is_symmetric ? 2 : 1, width));
    if (channel_last) widths.append(IntList{0, 0});
    convolution.pad = IntList(axes, 0);
    return emit(convolution, emit(schema::Pad{widths, pad_mode, constant_value}, in[x]), in[weight],
                in[bias]);
  }

  Value activate(const Value& y) const {
    if (nonlinearity == "leaky_relu" || nonlinearity == "elu") {
      NBLA_REQUIRE(nonlinearity_args.size() == 1, "nonlinearity_args must be [alpha] for {}, got {} numbers",
                   nonlinearity, nonlinearity_args.size());
      const double alpha = nonlinearity_args[0];
      return nonlinearity == "elu" ? emit(schema::ELU{alpha}, y) : emit(schema::LeakyReLU{alpha}, y);
    }
    if (nonlinearity == "relu") return emit(schema::ReLU{}, y);
    if (nonlinearity == "relu6") return emit(schema::ReLU6{}, y);
    if (nonlinearity == "sigmoid") return emit(schema::Sigmoid{}, y);
    return nonlinearity == "tanh" ? tanh(y) : y;
  }

  // With normalisation, the hidden outputs are its own, and then the convolution's result.
  Values expand(const Values& in) const override {
    const Value convolved = convolve(in);
    Values outputs{convolved};
    if (in[beta] || in[gamma] || in[mean] || in[variance]) {
      outputs = emit_all(normalization(channel_last ? convolved.ndim() - 1 : base_axis),
                         {convolved, in[beta], in[gamma], in[mean], in[variance]});
      outputs.push_back(convolved);
    }
    NBLA_REQUIRE(!in[z] || in[z].shape() == convolved.shape(), "z must have the result's shape {}, got {}",
                 convolved.shape(), in[z].shape());
    outputs[0] = activate(in[z] ? outputs[0] + in[z] : outputs[0]);
    return outputs;
  }

  schema::BatchNormalization normalization(int64_t axis) const {
    return {{axis}, decay_rate, eps, batch_stat};
  }
  Updates updates() const override {
    if (!batch_stat) return {};
    return {{.input = mean, .output = 3}, {.input = variance, .output = 4}};
  }
};
NBLA_DEFINE_OP(FusedConvolution)

}  // namespace nbla::ops
