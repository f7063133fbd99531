#include "ops/normalization.hpp"

#include "ops/base/chain.hpp"
#include "ops/base/chain_storage.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/reduction.hpp"
#include "ops/standardized_rows.hpp"
#include "schema/normalization.hpp"

namespace nbla::ops {
namespace {

Value inverse_deviation(const Value& variance, double eps) { return pow(variance + eps, -0.5); }

Value normalize(const Value& x, const Value& mean, const Value& inverse, const Value& beta,
                const Value& gamma) {
  return emit(schema::Normalize{}, x, mean, inverse, gamma ? gamma : 1, beta ? beta : 0);
}

// The first sixteenth or so of x along `axes`.
Value leading_part(Value x, const IntList& axes) {
  int64_t share = 16;
  for (const int64_t axis : axes) {
    const int64_t size = x.shape()[axis], kept = ceil_div(size, share);
    if (kept == 0) break;
    x = slice(x, axis, 0, kept);
    share = share * kept / size;
    if (share <= 1) break;
  }
  return x;
}

// A plan may hand a kernel the copy of x that it has saved in bfloat16.
template <class Arrays>
Arrays with_saved_x(Arrays arrays, const View& x) {
  if (x.dtype == bfloat16_bits) arrays.bfloat16_x = x.data<uint16_t>();
  return arrays;
}

}  // namespace

// They are taken in one pass, about the mean of a sixteenth of the elements. That lies within four deviations
// of the true mean, whatever the data, so the subtraction below loses four bits at most.
Values moments_of(const Value& x, const IntList& axes, double eps) {
  const double count = static_cast<double>(x.shape().permuted(axes).count());
  const Value shift = mean(leading_part(x, axes), axes);
  const Values sums = in_one_pass([&] {
    const Value offset = x - shift;
    return Values{sum(offset, axes), sum(offset * offset, axes)};
  });
  return in_one_pass([&] {
    const Value excess = sums[0] / count;
    const Value variance = max(sums[1] / count - excess * excess, 0);
    return Values{shift + excess, variance, inverse_deviation(variance, eps)};
  });
}

Value averaged(const Value& average, const Value& sample, double decay) {
  return in_one_pass([&] { return Values{decay * average + (1 - decay) * sample}; })[0];
}

Shape with_unit_axes(Shape shape, const IntList& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

void check_parameter(const char* name, const Value& parameter, const Shape& shape, const Value& x) {
  NBLA_REQUIRE(!parameter || parameter.shape() == shape, "{} must have shape {} for x {}, got {}", name,
               shape, x.shape(), parameter.shape());
}

struct StandardizeRows : Kernel<schema::StandardizeRows> {
  // Each row must stay in the cache.
  static bool suits(int64_t columns) { return columns >= 16 && columns <= 16384; }

  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    NBLA_REQUIRE(!x.empty() && suits(x.dim(-1)), "x {} has no rows of a suitable length", x);
    for (const int i : {1, 2})
      check_parameter(info().input(i).name, in[i], with_unit_axes(x, iota(x.ndim() - 1)), in[0]);
    return {{x}, {x.with_dim(-1, 1)}, {x.with_dim(-1, 1)}};
  }
  void run(const Call& call) const override {
    kernels::standardize_rows(with_saved_x(describe_rows(*this, call), call.in[0]));
  }
  bool can_overwrite(int input, int output) const override { return input == 0 && output == 0; }
};
NBLA_DEFINE_OP(StandardizeRows)

struct StandardizeRowsGradient : Kernel<schema::StandardizeRowsGradient> {
  using Arrays = kernels::RowNormalization;

  // There must be rows enough to share out.
  static bool suits(int64_t rows, int64_t columns) {
    return rows >= 2 * Arrays::rows_per_part && StandardizeRows::suits(columns);
  }

  Types infer(const Values& in) const override {
    const Shape& x = in[1].shape();
    NBLA_REQUIRE(x.ndim() == 2 && suits(x[0], x[1]), "x {} is no matrix of a suitable size", x);
    check_shape("dy", in[0], x);
    for (const int i : {2, 3}) check_count(info().input(i).name, in[i], x[0]);
    check_count("gamma", in[4], x[1]);
    const Shape sums{ceil_div(x[0], Arrays::rows_per_part), x[1]};
    return {{x}, {sums}, {sums}};
  }
  void run(const Call& call) const override {
    kernels::row_normalization_gradient(with_saved_x(describe_rows(*this, call), call.in[1]));
  }
  bool can_overwrite(int input, int output) const override { return input == 0 && output == 0; }
};
NBLA_DEFINE_OP(StandardizeRowsGradient)

template <class Args>
struct Standardizing : Composite<Args> {
  using Args::axes, Args::eps;
  static constexpr bool grouped = std::is_same_v<Args, schema::StandardizeGroups>;

  // Replaces each channel's number by the mean over its group. So the passes over x itself know nothing of
  // groups, whose few channels would make short loops of a channels-last array.
  Value pooled(const Value& numbers) const {
    if constexpr (grouped) {
      const int axis = this->channel_axis;
      Shape groups = numbers.shape().with_dim(axis, numbers.dim(axis) / this->group_size);
      groups.insert(axis + 1, this->group_size);
      return reshape(broadcast(mean(reshape(numbers, groups), {axis + 1}), groups), numbers.shape());
    }
    return numbers;
  }

  double count(const Shape& x) const { return static_cast<double>(x.permuted(axes).count()); }

  void check(const Shape& x) const {
    check_sorted_axes(x, axes);
    if constexpr (grouped) {
      check_number("channel_axis", this->channel_axis, 0, x.ndim() - 1);
      NBLA_REQUIRE(this->group_size >= 1 && x[this->channel_axis] % this->group_size == 0,
                   "groups of {} channels do not fit x {}", this->group_size, x);
    }
  }

  Types infer(const Values& in) const override {
    check(in[0].shape());
    const Shape statistics = with_unit_axes(in[0].shape(), axes);
    return {{in[0].shape()}, {statistics}, {statistics}};
  }

  // Parameters along the last axis show that it holds features, which are adjacent in memory. Without them it
  // may be the width of a channels-last image.
  bool has_short_rows(const Values& in) const {
    const Shape& x = in[0].shape();
    if (grouped || axes != IntList{x.ndim() - 1} || !StandardizeRows::suits(x.dim(-1))) return false;
    const auto fits = [&](const Value& given) {
      return !given || given.shape() == with_unit_axes(x, iota(x.ndim() - 1));
    };
    return (in[1] || in[2]) && fits(in[1]) && fits(in[2]);
  }

  Values expand(const Values& in) const override {
    const Value& x = in[0];
    check(x.shape());
    if (has_short_rows(in)) return emit_all(schema::StandardizeRows{.eps = eps}, in);
    Values moments = moments_of(x, axes, eps);
    if (grouped) {
      const Value center = pooled(moments[0]), offset = moments[0] - center;
      const Value variance = pooled(moments[1] + offset * offset);
      moments = {center, variance, inverse_deviation(variance, eps)};
    }
    return {normalize(x, moments[0], moments[2], in[1], in[2]), moments[0], moments[1]};
  }

  Reads grad_reads(const GradQuery&) const override {
    return Reads::input(0) | Reads::input(2) | Reads::output(1) | Reads::output(2);
  }

  // With c = x - mean, r = 1 / sqrt(variance + eps), h = gamma dy and means over `axes`:
  //   dx = r (h - mean(h) - c r^2 mean(h c)),  dgamma = sum(dy c r),  dbeta = sum(dy)
  void grad(Grad& g) const override {
    const Value &x = g.input(0), &gamma = g.input(2), &center = g.output(1), dy = g.dy();
    const Value r = inverse_deviation(g.output(2), eps);
    // Parameters that are constant over `axes` come out of the sums, which then serve all three gradients.
    const auto varies = [&](const Value& parameter) {
      return parameter && !std::ranges::includes(spread_axes(parameter.shape(), x.ndim()), axes);
    };
    const bool inside = varies(gamma) || varies(g.inputs[1]);
    if (inside && has_row_gradient(g)) return row_gradient(g, r);
    const Values sums = in_one_pass([&] {
      const Value h = inside && gamma ? dy * gamma : dy;
      return Values{h, sum(h, axes), sum(h * (x - center), axes)};
    });
    if (g.wants(1)) g.add(1, inside ? dy : sums[1]);
    if (g.wants(2) && !inside) g.add(2, sums[2] * r);
    if (g.wants(2) && inside) {
      g.add(2, in_one_pass([&] {
              return Values{sum(dy * (x - center) * r, spread_axes(gamma.shape(), x.ndim()))};
            })[0]);
    }
    if (!g.wants(0)) return;
    const double n = count(x.shape());
    const Value h_weight = !inside && gamma ? r * gamma : r;
    const Values weights = in_one_pass([&] {
      Value of_x = h_weight * r * r * sums[2] * (-1 / n), offset = h_weight * sums[1] * (-1 / n);
      if (g.has_dy(1)) offset = offset + g.dy(1) / n;
      if (g.has_dy(2)) of_x = of_x + g.dy(2) * (2 / n);
      return Values{of_x, offset};
    });
    g.add(0, emit(schema::NormalizeGradient{}, sums[0], x, center, h_weight, pooled(weights[0]),
                  pooled(weights[1])));
  }

  // Whether this is layer normalisation over the last axes, as in a transformer, and to the first order only.
  bool has_row_gradient(const Grad& g) const {
    const Shape& x = g.input_shape(0);
    const int first = x.ndim() - axes.size();
    const Shape parameter = with_unit_axes(x, iota(first));
    const auto fits = [&](const Value& given) { return !given || given.shape() == parameter; };
    return !grouped && !Builder::current().differentiable() && !g.has_dy(1) && !g.has_dy(2) &&
           axes[0] == first && fits(g.inputs[1]) && fits(g.inputs[2]) &&
           StandardizeRowsGradient::suits(x.count(0, first), parameter.count());
  }

  void row_gradient(Grad& g, const Value& r) const {
    const Value &x = g.input(0), &gamma = g.input(2);
    const Shape matrix{r.shape().count(), x.shape().permuted(axes).count()};
    const Values gradients =
        emit_all(schema::StandardizeRowsGradient{}, {reshape(g.dy(), matrix), reshape(x, matrix), g.output(1),
                                                     r, gamma ? gamma : constant({matrix[1]}, 1)});
    g.add(0, reshape(gradients[0], x.shape()));
    for (const int parameter : {1, 2}) {
      if (g.wants(parameter))
        g.add(parameter, reshape(sum(gradients[parameter], {0}), g.input_shape(parameter)));
    }
  }

  // The axes of x along which a parameter is broadcast.
  static IntList spread_axes(const Shape& parameter, int ndim) {
    IntList result;
    for (int axis = 0; axis < ndim; ++axis) {
      if (axis < ndim - parameter.ndim() || parameter.dim(axis - ndim) == 1) result.push_back(axis);
    }
    return result;
  }
};

using Standardize = Standardizing<schema::Standardize>;
NBLA_DEFINE_OP(Standardize)

using StandardizeGroups = Standardizing<schema::StandardizeGroups>;
NBLA_DEFINE_OP(StandardizeGroups)

struct BatchNormalization : Composite<schema::BatchNormalization> {
  Values expand(const Values& in) const override {
    const Value &x = in[0], &running_mean = in[3], &running_variance = in[4];
    const Value beta = no_bias ? Value() : in[1], gamma = no_scale ? Value() : in[2];
    const IntList over = other_axes(x.shape(), x.shape().axes(axes));
    NBLA_REQUIRE(running_mean && running_variance, "mean and variance must be given");
    for (int i = 1; i < in.size(); ++i)
      check_parameter(info().input(i).name, in[i], with_unit_axes(x.shape(), over), x);
    if (!batch_stat)
      return {normalize(x, running_mean, inverse_deviation(running_variance, eps), beta, gamma)};

    Values outputs = emit_all(schema::Standardize{.axes = over, .eps = eps}, {x, beta, gamma});
    const double n = static_cast<double>(x.shape().permuted(over).count());
    outputs.push_back(averaged(running_mean, outputs[1], decay_rate));
    // The running variance is the unbiased one. A single sample has none, and nnabla would store NaN.
    outputs.push_back(n > 1 ? averaged(running_variance, outputs[2] * (n / (n - 1)), decay_rate)
                            : running_variance);
    return outputs;
  }
  Updates updates() const override {
    if (!batch_stat) return {};
    return {{.input = 3, .output = 3}, {.input = 4, .output = 4}};
  }
};
NBLA_DEFINE_OP(BatchNormalization)

struct LayerNormalization : Composite<schema::LayerNormalization> {
  Values expand(const Values& in) const override {
    const Value& x = in[0];
    const IntList batch = x.shape().axes(batch_axis, "batch_axis");
    for (int i = 1; i < in.size(); ++i)
      check_parameter(info().input(i).name, in[i], with_unit_axes(x.shape(), batch), x);
    return emit_all(schema::Standardize{.axes = other_axes(x.shape(), batch), .eps = eps},
                    {x, no_bias ? Value() : in[1], no_scale ? Value() : in[2]});
  }
};
NBLA_DEFINE_OP(LayerNormalization)

}  // namespace nbla::ops
