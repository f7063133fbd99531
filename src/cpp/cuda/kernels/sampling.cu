// Resizing and warping.
#include "cuda/kernel.hpp"
#include "cuda/kernels/corners.hpp"
#include "cuda/launch.hpp"
#include "ops/resize.hpp"
#include "ops/warp.hpp"

namespace nbla::cuda {
namespace {

void resize_axis(Gpu& gpu, const schema::Resample& args, int axis, const View& from, const View& to) {
  const SparseMatrix matrix = *resampling_matrix(args, axis, from);
  const kernels::SparseRows rows = matrix.rows();
  const Storage all_taps = gpu.uploaded(rows.taps, rows.starts[rows.count] * sizeof(Tap));
  const Storage all_starts = gpu.uploaded(rows.starts, (rows.count + 1) * sizeof(int64_t));
  const auto* const taps = static_cast<const Tap*>(all_taps.memory());
  const auto* const starts = static_cast<const int64_t*>(all_starts.memory());

  // The offsets in these two are where an element's line starts, and which row of the matrix it takes.
  const Layout lines{from.shape.with_dim(axis, 1), from.strides};
  const Layout row_numbers = Layout::dense(Shape(to.shape.ndim(), 1).with_dim(axis, rows.count));
  const float* const x = from.data();
  float* const y = to.data();
  for_each_element<3>(gpu, {&to, &lines, &row_numbers}, [=] NBLA_DEVICE(Offsets<3> at) {
    float sum = 0;
    for (int64_t i = starts[at[2]]; i < starts[at[2] + 1]; ++i)
      sum = ::fmaf(x[at[1] + taps[i].offset], taps[i].weight, sum);
    y[at[0]] = sum;
  });
}

void resize(Gpu& gpu, const schema::Resample& args, const Call& call) {
  const View& y = call.out[0];
  View from = call.in[0];
  Tensor held;
  for (const int64_t axis : args.axes) {
    if (axis == args.axes.back()) return resize_axis(gpu, args, axis, from, y);
    const Tensor next = Tensor::empty(Layout::dense(from.shape.with_dim(axis, y.shape[axis]), y.order()),
                                      DType::float32, &gpu);
    resize_axis(gpu, args, axis, from, next);
    from = held = next;
  }
}

// The points of a whole batch, numbered through it.
struct Batch {
  NBLA_DEVICE Corners corners(int64_t point) const {
    const int64_t image = point / points.count;
    return {points,
            points.positions + image * points.batch_stride + point % points.count * points.point_stride};
  }
  NBLA_DEVICE int64_t image_offset(int64_t point) const { return point / points.count * image_floats; }

  kernels::Points points;
  int64_t image_floats;
};

void sample_points(Gpu& gpu, const schema::SamplePoints& args, const Call& call) {
  namespace inputs = sample_inputs;
  const kernels::Points points = describe_points(args, call);
  const Batch batch{points, Shape(args.size).count() * points.channels};
  const int64_t count = points.batch * points.count, channels = points.channels;
  const float* const image = call.has(inputs::image) ? call.in[inputs::image].data() : nullptr;
  const float* const values = call.has(inputs::values) ? call.in[inputs::values].data() : nullptr;
  float* const y = call.out[0].data();
  if (!call.has(inputs::values)) {
    for_each(gpu, count * channels, [=] NBLA_DEVICE(int64_t i) {
      y[i] = batch.corners(i / channels).read(image + batch.image_offset(i / channels) + i % channels);
    });
  } else if (!call.has(inputs::image)) {
    gpu.fill(call.out[0], 0);
    for_each(gpu, count * channels, [=] NBLA_DEVICE(int64_t i) {
      float* const own = y + batch.image_offset(i / channels) + i % channels;
      batch.corners(i / channels).for_each([&](int64_t offset, float weight) {
        atomic_add(own + offset, weight * values[i]);
      });
    });
  } else {
    for_each_team(gpu, count, channels, [=] NBLA_DEVICE(int64_t point, const Team& team) {
      const Corners corners = batch.corners(point);
      const float* const own = image + batch.image_offset(point);
      const float product = sum_over(
          team, channels, [&](int64_t c) { return corners.read(own + c) * values[point * channels + c]; });
      team.for_each(1, [&](int64_t) { y[point] = product; });
    });
  }
}

}  // namespace

NBLA_DEVICE_KERNEL(Resample, resize)
NBLA_DEVICE_KERNEL(SamplePoints, sample_points)

}  // namespace nbla::cuda
