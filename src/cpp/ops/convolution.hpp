#pragma once

#include "core/shape.hpp"
#include "kernels/convolution.hpp"

namespace nbla::ops {

// One pass of a convolution, as the kernels see it.
template <class Args>
kernels::Conv describe_conv(const Args& args, const core::Shape& x, const core::Shape& weight,
                            const core::Shape& y) {
  kernels::Conv conv{
      .batch = x[0], .groups = args.group, .in_channels = x[1], .out_channels = y[1], .axes = {}};
  const int rank = x.ndim() - 2;
  for (int i = 0; i < rank; ++i) {
    conv.axes[kernels::window_rank - rank + i] = {x[2 + i],       y[2 + i],         weight[2 + i],
                                                  args.stride[i], args.dilation[i], args.pad[i]};
  }
  return conv;
}

inline double convolution_flops(const core::Shape& weight, const core::Shape& y) {
  return 2.0 * static_cast<double>(y.count()) * static_cast<double>(weight.count(1, weight.ndim()));
}

}  // namespace nbla::ops
