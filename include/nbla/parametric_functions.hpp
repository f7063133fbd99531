// Layers that make their own parameters, under the names and with the initial values that they have in
// Python.
//
//   h = pf::convolution(x, 1, 16, {3, 3}, parameters["conv1"], pf::ConvolutionOpts().pad({1, 1}));
#pragma once

#include "nbla/functions.hpp"
#include "nbla/parameter_directory.hpp"

namespace nbla::parametric_functions {

// An initializer must live until the layer has been called. Null stands for the default.
template <class Opts>
class WeightOpts {
  NBLA_OPTION(Opts, bool, with_bias, true)
  NBLA_OPTION(Opts, bool, fix_parameters, false)
  NBLA_OPTION(Opts, Initializer*, w_init, nullptr)
  NBLA_OPTION(Opts, Initializer*, b_init, nullptr)
};

class AffineOpts : public WeightOpts<AffineOpts> {};

class ConvolutionOpts : public WeightOpts<ConvolutionOpts> {
  NBLA_OPTION(ConvolutionOpts, OpInts, pad, OpInts::automatic())
  NBLA_OPTION(ConvolutionOpts, OpInts, stride, OpInts::automatic())
  NBLA_OPTION(ConvolutionOpts, OpInts, dilation, OpInts::automatic())
  NBLA_OPTION(ConvolutionOpts, int, group, 1)
  NBLA_OPTION(ConvolutionOpts, bool, channel_last, false)
  NBLA_OPTION(ConvolutionOpts, OpInts, output_padding, OpInts::automatic())  // of a deconvolution
};
using DeconvolutionOpts = ConvolutionOpts;

class BatchNormalizationOpts {
  NBLA_OPTION(BatchNormalizationOpts, OpInts, axes, {1})
  NBLA_OPTION(BatchNormalizationOpts, double, decay_rate, 0.9)
  NBLA_OPTION(BatchNormalizationOpts, double, eps, 1e-5)
  NBLA_OPTION(BatchNormalizationOpts, bool, fix_parameters, false)
  NBLA_OPTION(BatchNormalizationOpts, bool, no_scale, false)
  NBLA_OPTION(BatchNormalizationOpts, bool, no_bias, false)
};

// Parameters: affine/W and affine/b.
CgVariablePtr affine(const CgVariablePtr& x, int base_axis, Size_t n_out,
                     const ParameterDirectory& parameters, const AffineOpts& opts = {});

// Parameters: conv/W and conv/b.
CgVariablePtr convolution(const CgVariablePtr& x, int base_axis, Size_t n_map_out, const OpInts& kernel,
                          const ParameterDirectory& parameters, const ConvolutionOpts& opts = {});

// Parameters: deconv/W and deconv/b.
CgVariablePtr deconvolution(const CgVariablePtr& x, int base_axis, Size_t n_map_out, const OpInts& kernel,
                            const ParameterDirectory& parameters, const DeconvolutionOpts& opts = {});

// Parameters: bn/beta, bn/gamma, bn/mean and bn/var.
CgVariablePtr batch_normalization(const CgVariablePtr& x, bool batch_stat,
                                  const ParameterDirectory& parameters,
                                  const BatchNormalizationOpts& opts = {});

// Parameter: embed/W. It has no bias.
CgVariablePtr embed(const CgVariablePtr& x, Size_t n_inputs, Size_t n_features,
                    const ParameterDirectory& parameters, Initializer* initializer = nullptr,
                    bool fix_parameters = false);

}  // namespace nbla::parametric_functions
