// From a call of FrameSpectra or OverlapAdd to what its kernels take.
#pragma once

#include "kernels/fourier.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {

template <class Args>
kernels::Frames describe_frames(const Args& args, const Shape& x, const Shape& y, const View& window,
                                const float* roots) {
  const int64_t size = window.shape[0];
  const float edge_weight = args.inverting ? 1.0f / size : 1, weight = args.inverting ? 2.0f / size : 1;
  return {x[0], x[1], size, args.stride, y[2], edge_weight, weight, window.data(), roots};
}

}  // namespace nbla::ops
