#include "nbla/parametric_functions.hpp"

namespace nbla::parametric_functions {
namespace {

using core::blaming, core::Shape;

const Shape& shape_of_input(const CgVariablePtr& x) {
  NBLA_REQUIRE(x, "x must be a variable, got null");
  return x->shape();
}

void check_positive(const char* argument, const Shape& sizes) {
  NBLA_REQUIRE(!sizes.empty() && std::ranges::min(sizes) > 0, "{} must be positive, got {}", argument, sizes);
  sizes.validate();
}

// A parameter that solvers train, through this use of it unless it is `fixed`.
CgVariablePtr trainable(const ParameterDirectory& scope, const char* name, const Shape& shape,
                        Initializer* initializer, bool fixed) {
  const CgVariablePtr parameter = scope.get_parameter_or_create(name, shape, initializer, true);
  return fixed ? make_shared<CgVariable>(parameter->variable(), false) : parameter;
}

struct Weights {
  CgVariablePtr w, b;
};

template <class Opts>
Weights weights(const ParameterDirectory& scope, const Shape& shape, Size_t inmaps, Size_t outmaps,
                Size_t taps, const Opts& opts) {
  shape.validate();
  const double limit = calc_uniform_lim_glorot(inmaps, outmaps, taps);
  UniformInitializer glorot(-limit, limit);
  return {
      trainable(scope, "W", shape, opts.w_init() ? opts.w_init() : &glorot, opts.fix_parameters()),
      opts.with_bias() ? trainable(scope, "b", {outmaps}, opts.b_init(), opts.fix_parameters()) : nullptr};
}

Weights convolution_weights(const CgVariablePtr& x, int base_axis, Size_t outmaps, const Shape& kernel,
                            const ParameterDirectory& scope, const ConvolutionOpts& opts, bool transposed) {
  const Shape& shape = shape_of_input(x);
  check_positive("n_map_out", {outmaps});
  check_positive("kernel", kernel);
  const Size_t inmaps = shape[shape.axis(opts.channel_last() ? -1 : base_axis, "base_axis")];
  const Size_t filters = transposed ? inmaps : outmaps, channels = transposed ? outmaps : inmaps;
  NBLA_REQUIRE(opts.group() > 0 && channels % opts.group() == 0,
               "group must be a divisor of the {} channels, got {}", channels, opts.group());
  const Shape depth{channels / opts.group()};
  return weights(scope, Shape{filters} + (opts.channel_last() ? kernel + depth : depth + kernel), inmaps,
                 outmaps, kernel.count(), opts);
}

}  // namespace

CgVariablePtr affine(const CgVariablePtr& x, int base_axis, Size_t n_out,
                     const ParameterDirectory& parameters, const AffineOpts& opts) {
  return blaming("affine", [&] {
    const Shape& shape = shape_of_input(x);
    check_positive("n_out", {n_out});
    const Size_t n_in = shape.count(shape.axis(base_axis, "base_axis"), shape.ndim());
    const auto [w, b] = weights(parameters["affine"], {n_in, n_out}, n_in, n_out, 1, opts);
    return functions::affine(x, w, b, base_axis);
  });
}

CgVariablePtr convolution(const CgVariablePtr& x, int base_axis, Size_t n_map_out, const OpInts& kernel,
                          const ParameterDirectory& parameters, const ConvolutionOpts& opts) {
  return blaming("convolution", [&] {
    NBLA_REQUIRE(opts.output_padding().empty(), "output_padding is for deconvolution");
    const auto [w, b] =
        convolution_weights(x, base_axis, n_map_out, core::IntList(kernel), parameters["conv"], opts, false);
    return functions::convolution(x, w, b, base_axis, opts.pad(), opts.stride(), opts.dilation(),
                                  opts.group(), opts.channel_last());
  });
}

CgVariablePtr deconvolution(const CgVariablePtr& x, int base_axis, Size_t n_map_out, const OpInts& kernel,
                            const ParameterDirectory& parameters, const DeconvolutionOpts& opts) {
  return blaming("deconvolution", [&] {
    const auto [w, b] =
        convolution_weights(x, base_axis, n_map_out, core::IntList(kernel), parameters["deconv"], opts, true);
    return functions::deconvolution(x, w, b, base_axis, opts.pad(), opts.stride(), opts.dilation(),
                                    opts.group(), opts.channel_last(), opts.output_padding());
  });
}

CgVariablePtr batch_normalization(const CgVariablePtr& x, bool batch_stat,
                                  const ParameterDirectory& parameters, const BatchNormalizationOpts& opts) {
  return blaming("batch_normalization", [&] {
    Shape shape(shape_of_input(x).ndim(), 1);
    for (const int64_t axis : x->shape().axes(opts.axes())) shape[axis] = x->shape()[axis];
    const ParameterDirectory scope = parameters["bn"];
    ConstantInitializer ones(1);
    const bool fixed = opts.fix_parameters();
    const CgVariablePtr beta = opts.no_bias() ? nullptr : trainable(scope, "beta", shape, nullptr, fixed);
    const CgVariablePtr gamma = opts.no_scale() ? nullptr : trainable(scope, "gamma", shape, &ones, fixed);
    const CgVariablePtr mean = scope.get_parameter_or_create("mean", shape, nullptr, false);
    // A loaded file may spell the name out.
    const char* const name = scope.get_parameter("variance") ? "variance" : "var";
    const CgVariablePtr variance = scope.get_parameter_or_create(name, shape, &ones, false);
    return functions::batch_normalization(x, beta, gamma, mean, variance, opts.axes(), opts.decay_rate(),
                                          opts.eps(), batch_stat, opts.no_scale(), opts.no_bias());
  });
}

CgVariablePtr embed(const CgVariablePtr& x, Size_t n_inputs, Size_t n_features,
                    const ParameterDirectory& parameters, Initializer* initializer, bool fix_parameters) {
  return blaming("embed", [&] {
    const Shape shape{n_inputs, n_features};
    check_positive("n_inputs and n_features", shape);
    UniformInitializer unit_variance(-std::sqrt(3.0), std::sqrt(3.0));
    return functions::embed(x, trainable(parameters["embed"], "W", shape,
                                         initializer ? initializer : &unit_variance, fix_parameters));
  });
}

}  // namespace nbla::parametric_functions
