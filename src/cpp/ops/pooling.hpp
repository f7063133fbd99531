// From the arguments of a pooling op to what its kernels take.
#pragma once

#include "kernels/pooling.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {

template <class Args>
int first_pooled_axis(const Args& args, int ndim) {
  return ndim - args.kernel.size() - args.channel_last;
}

// The kernels want the channels innermost. Without channel_last, the axis before the pooled ones serves.
template <class Args>
std::optional<int> channel_axis(const Args& args, int ndim) {
  const int axis = args.channel_last ? ndim - 1 : first_pooled_axis(args, ndim) - 1;
  return axis < 0 ? std::nullopt : std::optional(axis);
}

template <class Args>
void arrange_channels_last(const Args& args, Arrangement& a) {
  const int ndim = a.input(0).shape.ndim();
  const AxisOrder order = with_axis_last(ndim, channel_axis(args, ndim).value_or(ndim - 1));
  for (int i = 0; i < a.input_count(); ++i) a.require(i, order);
  for (int i = 0; i < a.output_count(); ++i) a.produce(i, order);
}

template <class Args>
kernels::Pool describe_pool(const Args& args, const Shape& x, const Shape& y) {
  const int rank = args.kernel.size(), first = first_pooled_axis(args, x.ndim());
  const std::optional<int> channels = channel_axis(args, x.ndim());
  kernels::Pool pool{.batch = x.count(0, std::min(first, channels.value_or(0))),
                     .channels = channels ? x[*channels] : 1,
                     .axes = {}};
  for (int i = 0; i < rank; ++i) {
    pool.axes[kernels::window_rank - rank + i] = {
        x[first + i], y[first + i], args.kernel[i], args.stride[i], 1, args.pad[i]};
  }
  return pool;
}

}  // namespace nbla::ops
