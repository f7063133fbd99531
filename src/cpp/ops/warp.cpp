// Ops that read images at positions which are themselves arrays.
#include "ops/warp.hpp"

#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "ops/window.hpp"
#include "schema/matmul.hpp"

namespace nbla::ops {
namespace {

using namespace sample_inputs;

// The maps from [-1, 1] to the pixels of each axis.
Sampling from_unit_range(const IntList& size, bool align_corners) {
  Sampling how;
  for (int axis = size.size() - 1; axis >= 0; --axis) {
    how.scales.push_back((size[axis] - align_corners) / 2.0);
    how.shifts.push_back((size[axis] - 1) / 2.0);
  }
  return how;
}

// The (x, y) of index * step - pad for each index of a plane. The arguments list the vertical first.
Value plane_grid(const IntList& size, const IntList& step = {1, 1}, const IntList& pad = {0, 0}) {
  const auto x_first = [](const IntList& pair, double sign) {
    return FloatList{sign * pair[1], sign * pair[0]};
  };
  return emit(schema::PixelGrid{size, x_first(pad, -1), x_first(step, 1)});
}

schema::SamplePoints sampler(const Shape& size, const Sampling& how) {
  return {.size = size,
          .scales = how.scales.empty() ? FloatList(size.ndim(), 1) : how.scales,
          .shifts = how.shifts.empty() ? FloatList(size.ndim(), 0) : how.shifts,
          .border = static_cast<int64_t>(how.border),
          .nearest = how.nearest};
}

}  // namespace

Value sample(const Value& image, const Value& positions, const Sampling& how) {
  const Shape points = positions.shape().slice(2, positions.ndim());
  const Value listed = reshape(positions, {positions.dim(0), positions.dim(1), points.count()});
  const Value values = emit(sampler(image.shape().slice(2, image.ndim()), how), listed, image);
  return reshape(values, image.shape().slice(0, 2) + points);
}

Value unsample(const Value& values, const Value& positions, const Shape& size, const Sampling& how) {
  return emit(sampler(size, how), positions, Value(), values);
}

kernels::Points describe_points(const schema::SamplePoints& args, const Call& call) {
  const View& at = call.in[positions];
  kernels::Points points{.batch = at.shape[0],
                         .channels = call.in[call.has(image) ? image : values].shape[1],
                         .count = at.shape[2],
                         .rank = args.size.size(),
                         .axes = {},
                         .border = static_cast<Border>(args.border),
                         .nearest = args.nearest,
                         .positions = at.data(),
                         .batch_stride = at.strides[0],
                         .axis_stride = at.strides[1],
                         .point_stride = at.strides[2]};
  for (int a = 0; a < points.rank; ++a) {
    points.axes[a] = {args.size[points.rank - 1 - a], static_cast<float>(args.scales[a]),
                      static_cast<float>(args.shifts[a]), (args.slopes >> a & 1) != 0};
  }
  return points;
}

struct PixelGrid : Kernel<schema::PixelGrid> {
  Types infer(const Values&) const override {
    check_length("starts", starts, size.size());
    check_length("steps", steps, size.size());
    return {{Shape{size.size()} + size}};
  }
  void run(const Call& call) const override {
    const Shape space(size);
    float* y = call.out[0].data();
    for (int a = 0, axis = space.ndim() - 1; axis >= 0; ++a, --axis) {
      const int64_t inner = space.count(axis + 1, space.ndim());
      const float* const first = y;
      for (int64_t i = 0; i < space[axis]; ++i) y = std::fill_n(y, inner, starts[a] + i * steps[a]);
      for (int64_t i = space.count(0, axis); i > 1; --i) y = std::copy_n(first, space[axis] * inner, y);
    }
  }
};
NBLA_DEFINE_OP(PixelGrid)

// Its three forms are the derivatives of one sum, sum(values * image[positions]), so each gradient is
// another.
struct SamplePoints : Kernel<schema::SamplePoints> {
  void check_arguments() const {
    const Shape space = size;
    check_number("the number of spatial axes", space.ndim(), nearest ? 1 : 2, 3);
    space.validate();
    for (const int64_t length : space) {
      NBLA_REQUIRE(length >= 1 && length <= 1 << 24 && space.count() <= INT32_MAX,
                   "the image must have 1 to 2^24 pixels a side and under 2^31 in all, got {}", space);
    }
    check_length("scales", scales, space.ndim());
    check_length("shifts", shifts, space.ndim());
    check_enumerator("border", border, Border::mirror_at_edges);
  }
  Types infer(const Values& in) const override {
    check_arguments();
    const Value& data = in[image] ? in[image] : in[values];
    NBLA_REQUIRE(data.ndim() >= 3, "image or values must be given, with a batch axis, channels and points");
    check_rank("positions", in[positions].shape(), 3);
    const int64_t batch = data.dim(0), channels = data.dim(1), count = in[positions].dim(2);
    const Shape images = Shape{batch, channels} + size;
    check_shape("positions", in[positions], {batch, size.size(), count});
    check_shape("image", in[image], images);
    check_shape("values", in[values], {batch, channels, count});
    return {{in[image] ? Shape{batch, in[values] ? 1 : channels, count} : images}};
  }
  void arrange(Arrangement& a) const override {
    a.accept_any(positions);
    a.require(image, with_axis_last(size.size() + 2, 1));
    a.require(values, with_axis_last(3, 1));
    a.produce(0, with_axis_last(a.output_shape(0).ndim(), 1));
  }
  void run(const Call& call) const override {
    const kernels::Points points = describe_points(*this, call);
    float* const y = call.out[0].data();
    if (!call.has(values)) return kernels::gather_points(points, call.in[image].data(), y);
    if (!call.has(image)) return kernels::scatter_points(points, y, call.in[values].data());
    kernels::dot_points(points, call.in[image].data(), call.in[values].data(), y);
  }

  bool moves(const GradQuery& q) const { return q.wants(positions) && !nearest; }
  Reads grad_reads(const GradQuery& q) const override {
    if (moves(q)) return Reads::all_inputs();
    return Reads::input(positions) | q.if_wanted(image, Reads::input(values)) |
           q.if_wanted(values, Reads::input(image));
  }
  void grad(Grad& g) const override {
    const Value &at = g.input(positions), dy = g.dy();
    const bool both = g.inputs[image] && g.inputs[values];
    const auto pixels = [&] { return g.inputs[image] ? g.input(image) : dy; };
    if (g.wants(values)) {
      const Value read = emit<Schema>(*this, at, pixels());
      g.add(values, both ? read * dy : read);
    }
    if (!g.wants(image) && !moves(g)) return;
    const Value weights = both ? g.input(values) * dy : g.inputs[values] ? g.input(values) : dy;
    if (g.wants(image)) g.add(image, emit<Schema>(*this, at, Value(), weights));
    if (!moves(g)) return;
    Values parts;
    for (int a = 0; a < size.size(); ++a) {
      Schema derived = *this;
      derived.slopes |= 1 << a;  // the image is linear along each axis, so a second derivative there is zero
      parts.push_back(derived.slopes == slopes ? constant(at.shape().with_dim(1, 1), 0)
                                               : emit(derived, at, pixels(), weights));
    }
    g.add(positions, concatenate(parts, 1));
  }
};
NBLA_DEFINE_OP(SamplePoints)

struct AffineGrid : Composite<schema::AffineGrid> {
  Values expand(const Values& in) const override {
    const Value& theta = in[0];
    const int rank = size.size();
    NBLA_REQUIRE(rank == 2 || rank == 3, "size must have 2 or 3 entries, got {}", size);
    check_window_argument("size", size, rank, 1);
    NBLA_REQUIRE(theta.ndim() == 3 && theta.dim(1) == rank && theta.dim(2) == rank + 1,
                 "theta must have shape (batch, {}, {}) for size {}, got {}", rank, rank + 1, size,
                 theta.shape());
    const Sampling to_pixels = from_unit_range(size, align_corners);
    schema::PixelGrid unit{.size = size};
    for (int a = 0; a < rank; ++a) {
      unit.steps.push_back(to_pixels.scales[a] > 0 ? 1 / to_pixels.scales[a] : 0);
      unit.starts.push_back(-to_pixels.shifts[a] * unit.steps[a]);
    }
    const Value pixels = emit(unit);
    const int64_t count = Shape(size).count();
    const Value homogeneous = concatenate({reshape(pixels, {rank, count}), constant({1, count}, 1)}, 0);
    const Value grid = emit(schema::MatMul{}, reshape(theta, {theta.dim(0) * rank, rank + 1}), homogeneous);
    return {move_axis(reshape(grid, Shape{theta.dim(0), rank} + size), 1, -1)};
  }
};
NBLA_DEFINE_OP(AffineGrid)

struct WarpByGrid : Composite<schema::WarpByGrid> {
  Values expand(const Values& in) const override {
    const Value& grid = in[1];
    const int rank = in[0].ndim() - 2;
    NBLA_REQUIRE(rank == 2 || rank == 3, "x must have a batch axis, channels and 2 or 3 spatial axes, got {}",
                 in[0].shape());
    NBLA_REQUIRE(grid.ndim() == rank + 2 && grid.dim(0) == in[0].dim(0) && grid.dim(-1) == rank,
                 "grid must have shape ({}, {}, {}) for x {}, got {}", in[0].dim(0),
                 rank == 2 ? "height, width" : "depth, height, width", rank, in[0].shape(), grid.shape());
    const Value x = channel_last ? move_axis(in[0], -1, 1) : in[0];
    Sampling how = from_unit_range(x.shape().slice(2, x.ndim()), align_corners);
    how.nearest = mode == "nearest";
    if (padding_mode == "repeat") how.border = Border::repeat;
    if (padding_mode == "reflect")
      how.border = align_corners ? Border::mirror_at_centres : Border::mirror_at_edges;
    const Value y = sample(x, move_axis(grid, -1, 1), how);
    return {channel_last ? move_axis(y, 1, -1) : y};
  }
};
NBLA_DEFINE_OP(WarpByGrid)

struct WarpByFlow : Composite<schema::WarpByFlow> {
  Values expand(const Values& in) const override {
    const Value &data = in[0], &flow = in[1];
    NBLA_REQUIRE(data.ndim() == 4, "data must have shape (batch, channels, height, width), got {}",
                 data.shape());
    NBLA_REQUIRE(flow.shape() == data.shape().with_dim(1, 2), "flow must have shape {} for data {}, got {}",
                 data.shape().with_dim(1, 2), data.shape(), flow.shape());
    return {sample(data, flow + plane_grid(data.shape().slice(2, 4)), {.border = Border::repeat})};
  }
};
NBLA_DEFINE_OP(WarpByFlow)

// Samples each tap of each output, and multiplies these columns by the weights.
struct DeformableConvolution : Composite<schema::DeformableConvolution> {
  // (batch, channels, height, width), with one batch axis.
  Value as_images(const Value& x) const {
    const int base = x.ndim() - 3;
    const Value images = reshape(x, Shape{x.shape().count(0, base)} + x.shape().slice(base, x.ndim()));
    return channel_last ? move_axis(images, -1, 1) : images;
  }

  // The entries of `offset` or `mask` that belong to each output.
  Value per_output(const char* name, const Value& given, const Value& x, int64_t channels,
                   const Shape& out) const {
    const int base = x.ndim() - 3;
    const Shape batch = x.shape().slice(0, base),
                in = x.shape().slice(base + !channel_last, x.ndim() - channel_last);
    const auto shape_for = [&](const Shape& size) {
      return channel_last ? batch + size + IntList{channels} : batch + IntList{channels} + size;
    };
    const bool reaches = (out[0] - 1) * stride[0] < in[0] && (out[1] - 1) * stride[1] < in[1];
    if (reaches && given.shape() == shape_for(in)) {
      return slice(slice(as_images(given), 2, 0, out[0], stride[0]), 3, 0, out[1], stride[1]);
    }
    NBLA_REQUIRE(given.shape() == shape_for(out), "{} must have shape {}, got {}", name,
                 shape_for(reaches ? in : out), given.shape());
    return as_images(given);
  }

  void check(const Values& in) const {
    const Value &x = in[0], &weight = in[1], &bias = in[4];
    NBLA_REQUIRE(x.ndim() == x.shape().axis(base_axis, "base_axis") + 3,
                 "x must have channels and 2 spatial axes from base_axis {} on, got {}", base_axis,
                 x.shape());
    NBLA_REQUIRE(weight.ndim() == 4 && weight.shape().count() > 0,
                 "weight must have 4 axes, none empty, got {}", weight.shape());
    check_window_argument("pad", pad, 2, 0);
    check_window_argument("stride", stride, 2, 1);
    check_window_argument("dilation", dilation, 2, 1);
    const int64_t channels = x.dim(channel_last ? -1 : -3);
    NBLA_REQUIRE(group >= 1 && weight.dim(0) % group == 0,
                 "group must be positive and divide the first size of weight {}, got {}", weight.shape(),
                 group);
    const int64_t taken = weight.dim(channel_last ? -1 : 1) * group;
    NBLA_REQUIRE(channels == taken, "weight {} takes {} input channels, but x {} has {}", weight.shape(),
                 taken, x.shape(), channels);
    NBLA_REQUIRE(deformable_group >= 1 && channels % deformable_group == 0,
                 "deformable_group must be positive and divide the {} channels of x, got {}", channels,
                 deformable_group);
    NBLA_REQUIRE(!bias || bias.shape() == Shape{weight.dim(0)}, "bias must have shape {}, got {}",
                 Shape{weight.dim(0)}, bias.shape());
  }

  Values expand(const Values& in) const override {
    check(in);
    const Value x = as_images(in[0]), weight = as_images(in[1]);
    const Shape kernel = weight.shape().slice(2, 4);
    check_window_argument("the kernel", kernel, 2, 1);
    Shape out;
    for (int i = 0; i < 2; ++i) {
      const int64_t room = x.dim(2 + i) + 2 * pad[i] - dilation[i] * (kernel[i] - 1) - 1;
      NBLA_REQUIRE(room >= 0, "the kernel of weight {} does not fit in x {} with pad {} and dilation {}",
                   in[1].shape(), in[0].shape(), pad, dilation);
      out.push_back(room / stride[i] + 1);
    }
    out.validate();
    const int64_t batch = x.dim(0), images = batch * deformable_group, taps = kernel.count(),
                  pixels = out.count();
    const int64_t maps = weight.dim(0), depth = weight.dim(1);

    const Value offset = per_output("offset", in[2], in[0], deformable_group * taps * 2, out);
    const Value moves = slice(reshape(offset, {images, taps, 2, pixels}), 2, 1, 2, -1);  // x first
    const Value regular = reshape(plane_grid(out, stride, pad), {2, pixels, 1}) +
                          reshape(plane_grid(kernel, dilation), {2, 1, taps});
    const Shape runs{images, x.dim(1) / deformable_group, x.dim(2), x.dim(3)};
    Value columns = sample(reshape(x, runs), regular + move_axis(moves, 1, -1), {});
    if (in[3]) {
      const Value mask = per_output("mask", in[3], in[0], deformable_group * taps, out);
      columns = columns * move_axis(reshape(mask, {images, taps, 1, pixels}), 1, -1);
    }

    columns = transpose(reshape(columns, {batch, group, depth, pixels, taps}), {1, 0, 3, 4, 2});
    const Value filters = transpose(reshape(weight, {group, maps / group, depth, taps}), {0, 3, 2, 1});
    const Value products = emit(schema::MatMul{}, reshape(columns, {group, batch * pixels, taps * depth}),
                                reshape(filters, {group, taps * depth, maps / group}));
    Value y =
        reshape(move_axis(products, 0, 1), in[0].shape().slice(0, in[0].ndim() - 3) + out + IntList{maps});
    if (in[4]) y = y + in[4];
    return {channel_last ? y : move_axis(y, -1, -3)};
  }
};
NBLA_DEFINE_OP(DeformableConvolution)

}  // namespace nbla::ops
