// Norms, and the ops that scale values or gradients by one.
#include "schema/norms.hpp"

#include <cmath>

#include "kernels/normalization.hpp"
#include "ops/base/checks.hpp"
#include "ops/lines.hpp"
#include "ops/normalization.hpp"
#include "schema/extremes.hpp"

namespace nbla::ops {
namespace {

Value sum_of_products(const Value& a, const Value& b, const IntList& axes) {
  return in_one_pass([&] { return Values{sum(a * b, axes)}; })[0];
}

// A divisor for things that are zero wherever it is.
Value one_if_zero(const Value& x) { return select(x == 0, 1, x); }

Value norm_over(const Value& x, double p, const IntList& axes) {
  NBLA_REQUIRE(p >= 1, "p must be at least 1, got {}", p);
  if (std::isinf(p) && x.shape().count() > 0)
    return emit(schema::ExtremeOver{.axes = axes, .largest = true}, abs(x));
  return emit(schema::NormOver{.p = std::isinf(p) ? 1 : p, .axes = axes}, x);
}

}  // namespace

struct RmsNormalizeRows : Kernel<schema::RmsNormalizeRows> {
  Types infer(const Values& in) const override {
    NBLA_REQUIRE(in[0].ndim() > 0, "x must have shape (..., features), got {}", in[0].shape());
    check_count("gamma", in[1], in[0].dim(-1));
    return {in[0].type()};
  }
  void run(const Call& call) const override {
    const Shape& shape = call.in[0].shape;
    kernels::rms_normalize_rows({.rows = shape.count() / shape.dim(-1),
                                 .columns = shape.dim(-1),
                                 .eps = static_cast<float>(eps),
                                 .x = call.in[0].data(),
                                 .gamma = call.has(1) ? call.in[1].data() : nullptr,
                                 .y = call.out[0].data()});
  }
  bool can_overwrite(int input, int) const override { return input == 0; }
};
NBLA_DEFINE_OP(RmsNormalizeRows)

struct NormOver : Composite<schema::NormOver> {
  Values expand(const Values& in) const override {
    const Value& x = in[0];
    check_sorted_axes(x.shape(), axes);
    if (p == 2) return {sqrt(sum_of_products(x, x, axes))};
    if (p == 1) return in_one_pass([&] { return Values{sum(abs(x), axes)}; });
    // High powers leave the range of floats early, unless the largest element is scaled to 1.
    const Value top = x.shape().count() > 0 ? norm_over(x, INFINITY, axes) : constant({}, 1);
    const Value unit = at_most(one_if_zero(top), std::numeric_limits<float>::max());
    return {unit * pow(in_one_pass([&] { return Values{sum(pow(abs(x) / unit, p), axes)}; })[0], 1 / p)};
  }

  Reads grad_reads(const GradQuery&) const override { return Reads::input(0) | Reads::output(0); }
  // dx = dy sign(x) (|x| / y)^(p - 1), and 0 where y is. For p = 1, the slope at 0 is 1, as that of abs.
  void grad(Grad& g) const override {
    const Value &x = g.input(0), dy = g.dy(), y = one_if_zero(g.output());
    if (p == 2) return g.add(0, x * (dy / y));
    g.add(0, in_one_pass([&] {
            const Value size = p == 1 ? dy : dy * pow(abs(x) / y, p - 1);
            return Values{select(x < 0, -size, size)};
          })[0]);
  }
};
NBLA_DEFINE_OP(NormOver)

struct Norm : Composite<schema::Norm> {
  Values expand(const Values& in) const override {
    const IntList over = in[0].shape().axes(axes, "axis");
    const Value norm = norm_over(in[0], p, over);
    return {without_axes(norm, over, keep_dims), norm};
  }
};
NBLA_DEFINE_OP(Norm)

struct NormNormalization : Composite<schema::NormNormalization> {
  Values expand(const Values& in) const override {
    const Value norm = norm_over(in[0], p, in[0].shape().axes(axes));
    return {in[0] / at_least(norm, eps), norm};
  }
};
NBLA_DEFINE_OP(NormNormalization)

struct WeightNormalization : Composite<schema::WeightNormalization> {
  Values expand(const Values& in) const override {
    const Value &w = in[0], &length = in[1];
    const int axis = w.shape().axis(dim, "dim");
    NBLA_REQUIRE(length.shape() == Shape{w.dim(axis)}, "g must have shape ({},) for w {} and dim {}, got {}",
                 w.dim(axis), w.shape(), dim, length.shape());
    const Value squares = sum_of_products(w, w, other_axes(w.shape(), {axis}));
    return {w * (reshape(length, squares.shape()) * pow(squares + eps, -0.5)), squares};
  }

  Reads grad_reads(const GradQuery&) const override { return Reads::all_inputs() | Reads::output(1); }
  // With r = 1 / sqrt(sum(w^2) + eps):  dg = r sum(dy w),  dw = g r (dy - w r dg)
  void grad(Grad& g) const override {
    const Value &w = g.input(0), dy = g.dy(), r = pow(g.output(1) + eps, -0.5);
    const Value dg = r * sum_of_products(dy, w, other_axes(w.shape(), {w.shape().axis(dim)}));
    g.add(1, reshape(dg, g.input_shape(1)));
    if (!g.wants(0)) return;
    const Value of_dy = reshape(g.input(1), r.shape()) * r;
    Value of_w = -of_dy * r * dg;
    if (g.has_dy(1)) of_w = of_w + 2 * g.dy(1);
    g.add(0, in_one_pass([&] { return Values{dy * of_dy + w * of_w}; })[0]);
  }
};
NBLA_DEFINE_OP(WeightNormalization)

// The singular vectors u and v are shaped to broadcast against w, so w is never transposed.
struct SpectralNorm : Composite<schema::SpectralNorm> {
  enum Output { result, old_u, new_u, right_vector, singular_value };
  static constexpr int64_t max_iterations = 10000;

  int visible_outputs(int) const override { return output_u ? 2 : 1; }
  Updates updates() const override { return test ? Updates{} : Updates{{.input = 1, .output = new_u}}; }

  Value unit(const Value& x) const { return x * pow(sum_of_products(x, x, iota(x.ndim())) + eps, -0.5); }
  Shape column_shape(const Shape& w) const { return with_unit_axes(w, other_axes(w, {w.axis(dim, "dim")})); }

  Values expand(const Values& in) const override {
    const Value& w = in[0];
    const int axis = w.shape().axis(dim, "dim");
    NBLA_REQUIRE(itr >= 1 && itr <= max_iterations, "itr must be from 1 to {}, got {}", max_iterations, itr);
    NBLA_REQUIRE(in[1].shape() == Shape{w.dim(axis)}, "u must have shape ({},) for w {} and dim {}, got {}",
                 w.dim(axis), w.shape(), dim, in[1].shape());
    Value u = reshape(in[1], column_shape(w.shape())), v, image;
    for (int64_t i = 0; i < itr; ++i) {
      v = unit(sum_of_products(w, u, {axis}));
      image = sum_of_products(w, v, other_axes(w.shape(), {axis}));
      u = unit(image);
    }
    const Value sigma = sum_of_products(u, image, iota(w.ndim()));
    return {w / sigma, in[1], reshape(u, in[1].shape()), v, sigma};
  }

  Reads grad_reads(const GradQuery&) const override {
    return Reads::input(0) | Reads::output(new_u) | Reads::output(right_vector) |
           Reads::output(singular_value);
  }
  // sigma = u^T w v, where u and v count as constants.
  void grad(Grad& g) const override {
    const Value &w = g.input(0), &sigma = g.output(singular_value), dy = g.dy();
    Value of_sigma = -sum_of_products(dy, w, iota(w.ndim())) / sigma / sigma;
    if (g.has_dy(singular_value)) of_sigma = of_sigma + g.dy(singular_value);
    const Value column = of_sigma * reshape(g.output(new_u), column_shape(w.shape()));
    g.add(0, in_one_pass([&] { return Values{dy / sigma + column * g.output(right_vector)}; })[0]);
  }
};
NBLA_DEFINE_OP(SpectralNorm)

struct ClipGradByValue : Composite<schema::ClipGradByValue> {
  Values expand(const Values& in) const override {
    for (int i = 1; i < in.size(); ++i) check_parameter(info().input(i).name, in[i], in[0].shape(), in[0]);
    return {in[0]};
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(1) | Reads::input(2); }
  void grad(Grad& g) const override {
    const Value dy = g.dy(), &low = g.input(1), &high = g.input(2);
    g.add(0, in_one_pass([&] { return Values{select(dy > high, high, at_least(dy, low))}; })[0]);
  }
};
NBLA_DEFINE_OP(ClipGradByValue)

struct ClipGradByNorm : Composite<schema::ClipGradByNorm> {
  Values expand(const Values& in) const override {
    in[0].shape().axes(axes);
    return {in[0]};
  }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    NBLA_REQUIRE(clip_norm >= 0, "clip_norm must not be negative, got {}", clip_norm);
    const Value dy = g.dy(), norm = norm_over(dy, 2, dy.shape().axes(axes));
    g.add(0, dy * select(norm > clip_norm, clip_norm / one_if_zero(norm), 1));
  }
};
NBLA_DEFINE_OP(ClipGradByNorm)

}  // namespace nbla::ops
