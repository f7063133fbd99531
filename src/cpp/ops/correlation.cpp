// Products between each pixel and its neighbours, with other weights at each pixel.
#include "schema/correlation.hpp"

#include "core/copy.hpp"
#include "core/thread_pool.hpp"
#include "kernels/correlation.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "ops/window.hpp"
#include "schema/pooling.hpp"
#include "schema/shape.hpp"

namespace nbla::ops {
namespace {

// Channels-last images, as (batch, channels, height, width) with zeros at the top, bottom, left and right.
Value padded_planes(const Value& images, const IntList& margins) {
  const Value x = move_axis(images, -1, 1);
  if (margins == IntList(4, 0)) return x;
  const IntList start{0, 0, margins[0], margins[2]};
  const IntList stop{x.dim(0), x.dim(1), margins[0] + x.dim(2), margins[2] + x.dim(3)};
  return emit(
      schema::Unslice{
          start, stop, IntList(4, 1), {stop[0], stop[1], stop[2] + margins[1], stop[3] + margins[3]}},
      x);
}

}  // namespace

// Vectors run along the rows of the images, since the uses with the most taps have the fewest channels.
struct LocalProduct : Kernel<schema::LocalProduct> {
  enum Input { near, far, weights, input_total };

  Types infer(const Values& in) const override {
    NBLA_REQUIRE(!in[near] + !in[far] + !in[weights] == 1, "two of near, far and weights must be given");
    const auto shape_of = [&](Input input) { return in[input] ? in[input].shape() : Shape(shape); };
    const Shape own = shape_of(near), shifted = shape_of(far), factors = shape_of(weights);
    for (const Shape* array : {&own, &shifted, &factors}) check_rank("each array", *array, 4);
    Shape(shape).validate();
    check_length("taps", taps, 2);
    check_window_argument("step", step, 2, 1);
    bool fits = shifted.slice(0, 2) == own.slice(0, 2);
    for (int i = 0; i < 2; ++i) {
      check_number("each of taps", taps[i], 1, INT32_MAX);
      fits = fits && shifted[2 + i] >= own[2 + i] + (taps[i] - 1) * step[i];
    }
    NBLA_REQUIRE(fits && factors == own.with_dim(1, taps[0] * taps[1]),
                 "near {}, far {} and weights {} do not fit taps {} and step {}", own, shifted, factors, taps,
                 step);
    return {{shape}};
  }

  void run(const Call& call) const override {
    const Input result = !call.has(near) ? near : !call.has(far) ? far : weights;
    const auto view = [&](Input input) -> const View& {
      return input == result ? call.out[0] : call.in[input];
    };
    const auto plane = [&](Input input) { return view(input).shape.count(2, 4); };
    const auto row = [&](Input input, int64_t image, int64_t channel, int64_t h) {
      const Shape& sizes = view(input).shape;
      return view(input).data() + ((image * sizes[1] + channel) * sizes[2] + h) * sizes[3];
    };
    const int64_t channels = view(near).shape[1], height = view(near).shape[2], width = view(near).shape[3];
    const int64_t row_cost = taps[0] * taps[1] * width;

    const auto correlate = [&](int64_t image, int64_t h) {
      for (int64_t i = 0; i < taps[0]; ++i) {
        for (int64_t j = 0; j < taps[1]; ++j) {
          kernels::add_row_products(
              {row(weights, image, i * taps[1] + j, h), 0}, {row(near, image, 0, h), plane(near)},
              {row(far, image, 0, h + i * step[0]) + j * step[1], plane(far)}, channels, width);
        }
      }
    };
    const auto filter = [&](int64_t image, int64_t channel, int64_t h) {
      for (int64_t i = 0; i < taps[0]; ++i) {
        float *const own = row(near, image, channel, h), *const shifted =
                                                             row(far, image, channel, h + i * step[0]);
        const kernels::StridedRows<const float> factors{row(weights, image, i * taps[1], h), plane(weights)};
        if (result == near) {
          kernels::add_row_products({own, 0}, {shifted, step[1]}, factors, taps[1], width);
        } else {
          kernels::add_row_products({shifted, step[1]}, {own, 0}, factors, taps[1], width);
        }
      }
    };

    fill(call.out[0], 0);
    if (result == weights) {
      return parallel_for(shape[0] * height, channels * row_cost, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) correlate(i / height, i % height);
      });
    }
    // A row of weights serves all of a task's channels while it is in cache.
    parallel_for(shape[0] * channels, height * row_cost, [&](int64_t begin, int64_t end) {
      for (int64_t h = 0; h < height; ++h) {
        for (int64_t i = begin; i < end; ++i) filter(i / channels, i % channels, h);
      }
    });
  }

  Reads grad_reads(const GradQuery& q) const override {
    Reads reads;
    for (int i = 0; i < input_total; ++i) reads = reads | q.if_wanted(i, {.inputs = ~Reads::bit(i)});
    return reads;
  }
  void grad(Grad& g) const override {
    for (int wanted = 0; wanted < input_total; ++wanted) {
      if (!g.wants(wanted)) continue;
      Values others;
      for (int i = 0; i < input_total; ++i)
        others.push_back(i == wanted ? Value() : g.inputs[i] ? g.input(i) : g.dy());
      g.add(wanted, emit_all(Schema{taps, step, g.input_shape(wanted)}, others)[0]);
    }
  }
};
NBLA_DEFINE_OP(LocalProduct)

// The inner products of single pixels, summed over each patch.
struct PatchCorrelation : Composite<schema::PatchCorrelation> {
  Values expand(const Values& in) const override {
    NBLA_REQUIRE(in[0].ndim() == 4 && in[0].shape() == in[1].shape(),
                 "x1 and x2 must have 4 axes and one shape, got {} and {}", in[0].shape(), in[1].shape());
    check_window_argument("patch", patch, 2, 1);
    check_window_argument("shift", shift, 2, 0);
    check_window_argument("patch_step", patch_step, 2, 1);
    check_window_argument("shift_step", shift_step, 2, 1);
    check_window_argument("padding", padding, 4, 0);
    IntList reach = padding;
    for (int i = 0; i < 4; ++i) reach[i] += shift[i / 2];
    const Value near = padded_planes(in[0], padding), far = padded_planes(in[1], reach);
    NBLA_REQUIRE(patch[0] <= near.dim(2) && patch[1] <= near.dim(3),
                 "patch {} does not fit in the padded image {}", patch, near.shape().slice(2, 4));

    const Shape taps{2 * shift[0] / shift_step[0] + 1, 2 * shift[1] / shift_step[1] + 1};
    Value y = emit(schema::LocalProduct{taps, shift_step, near.shape().with_dim(1, taps.count())}, near, far);
    if (patch != IntList{1, 1} || patch_step != IntList{1, 1}) {
      y = emit(schema::SumPooling{.kernel = patch, .stride = patch_step, .pad = {0, 0}}, y);
    }
    return {reshape(move_axis(y, 1, -1), Shape{y.dim(0), y.dim(2), y.dim(3)} + taps)};
  }
};
NBLA_DEFINE_OP(PatchCorrelation)

// One row of taps at a time, so that the kernels' outer product never exists.
struct AdaptiveSeparableConvolution : Composite<schema::AdaptiveSeparableConvolution> {
  Values expand(const Values& in) const override {
    const Value &x = in[0], &vertical = in[1], &horizontal = in[2];
    NBLA_REQUIRE(vertical.ndim() == 4 && horizontal.ndim() == 4 && vertical.dim(1) > 0 &&
                     horizontal.dim(1) > 0 &&
                     vertical.shape().with_dim(1, 0) == horizontal.shape().with_dim(1, 0),
                 "the kernels must have shapes (batch, kh, height, width) and (batch, kw, height, width), "
                 "got {} and {}",
                 vertical.shape(), horizontal.shape());
    NBLA_REQUIRE(x.ndim() == 4, "x must have shape (batch, channels, height, width), got {}", x.shape());
    const Shape y = vertical.shape().with_dim(1, x.dim(1));
    const Shape expected{y[0], y[1], y[2] + vertical.dim(1) - 1, y[3] + horizontal.dim(1) - 1};
    NBLA_REQUIRE(x.shape() == expected, "x must have shape {} for kernels {} and {}, got {}", expected,
                 vertical.shape(), horizontal.shape(), x.shape());

    const schema::LocalProduct along_rows{{1, horizontal.dim(1)}, {1, 1}, y};
    const Values factors = emit_all(schema::Split{.axis = 1}, {vertical});
    Value total;
    for (int i = 0; i < factors.size(); ++i) {
      const Value filtered = emit(along_rows, Value(), slice(x, 2, i, y[2]), horizontal);
      accumulate(total, filtered * reshape(factors[i], y.with_dim(1, 1)));
    }
    return {total};
  }
};
NBLA_DEFINE_OP(AdaptiveSeparableConvolution)

}  // namespace nbla::ops
