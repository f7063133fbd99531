// Pooling, with a thread for each element that is written. All arrays are channels-last.
#include "ops/pooling.hpp"

#include "cuda/kernel.hpp"
#include "cuda/kernels/floats.hpp"
#include "cuda/launch.hpp"
#include "cuda/real.hpp"
#include "kernels/pool_windows.hpp"
#include "schema/pooling.hpp"

namespace nbla::cuda {
namespace {

using kernels::Pool, kernels::PoolWeights;
namespace windows = kernels::pool_windows;

// Finds an element's pixel.
template <bool transposed>
struct Pixels {
  using Pixel = windows::Pixel<transposed>;

  explicit Pixels(const Pool& given) : pool(given), channels(given.channels) {
    for (int axis = 0; axis < kernels::window_rank; ++axis)
      sizes[axis] = Divisor(Pixel::own_size(pool.axes[axis]));
  }

  NBLA_DEVICE Pixel of(int64_t element) const {
    Pixel pixel{pool};
    pixel.image = channels.divide(element).quotient;
    pixel.offset = pixel.image * pool.channels;
    for (int axis = kernels::window_rank - 1; axis >= 0; --axis) {
      const Divisor::Result step = sizes[axis].divide(pixel.image);
      pixel.move(axis, step.remainder);
      pixel.image = step.quotient;
    }
    return pixel;
  }

  Pool pool;
  Divisor channels, sizes[kernels::window_rank];
};

struct Channel {
  int64_t number;

  template <class Pointer>
  NBLA_DEVICE Real operator()(Pointer pixel) const {
    return pixel[number];
  }
};

void max_pool(Gpu& gpu, const schema::MaxPooling& args, const Call& call) {
  const Pixels<false> pixels(describe_pool(args, call.in[0].shape, call.out[0].shape));
  const Floats x(call.in[0]), y(call.out[0]);
  float* const taps = call.out[1].data();
  for_each(gpu, call.out[0].shape.count(), [=] NBLA_DEVICE(int64_t i) {
    const auto pixel = pixels.of(i);
    const auto largest = windows::largest<Real>(pixel, x, Channel{i - pixel.offset});
    y.set(i, largest.value.raw);
    taps[i] = largest.tap.raw;
  });
}

template <bool transposed>
void weighted_pool(Gpu& gpu, const Pool& pool, PoolWeights weights, const Call& call) {
  const Pixels<transposed> pixels(pool);
  const Floats from(call.in[0]), to(call.out[0]);
  const float* const taps = call.has(1) ? call.in[1].data() : nullptr;
  for_each(gpu, call.out[0].shape.count(), [=] NBLA_DEVICE(int64_t i) {
    const auto pixel = pixels.of(i);
    const Channel channel{i - pixel.offset};
    const Real sum = taps ? windows::weighted_sum<Real, true>(pixel, weights, taps, from, channel)
                          : windows::weighted_sum<Real, false>(pixel, weights, taps, from, channel);
    to.set(i, sum.raw);
  });
}

void linear_pool(Gpu& gpu, const schema::LinearPooling& args, const Call& call) {
  const Shape &given = call.in[0].shape, &result = call.out[0].shape;
  const auto weights = static_cast<PoolWeights>(args.weights);
  if (args.transposed) return weighted_pool<true>(gpu, describe_pool(args, result, given), weights, call);
  weighted_pool<false>(gpu, describe_pool(args, given, result), weights, call);
}

template <class Args, auto launch>
class PoolingKernel final : public DeviceKernel {
 public:
  using DeviceKernel::DeviceKernel;

  static OpPtr make(const Request& request) { return std::make_shared<PoolingKernel>(request); }

  void arrange(Arrangement& a) const override { arrange_channels_last(*op().template as<Args>(), a); }
  void run(const Call& call) const override { launch(gpu_, *op().template as<Args>(), call); }
};

}  // namespace

NBLA_KERNEL_MAKER(MaxPooling, PoolingKernel<schema::MaxPooling, max_pool>::make)
NBLA_KERNEL_MAKER(LinearPooling, PoolingKernel<schema::LinearPooling, linear_pool>::make)

}  // namespace nbla::cuda
