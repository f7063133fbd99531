// The relatives of batch normalisation. They differ in the axes over which they take their statistics.
#include "schema/standardization.hpp"

#include "ops/lines.hpp"
#include "ops/normalization.hpp"
#include "schema/activation.hpp"
#include "schema/normalization.hpp"

namespace nbla::ops {
namespace {

// x, beta and gamma, without those that the arguments turn off.
template <class Args>
Values used_inputs(const Args& args, const Values& in) {
  return {in[0], args.no_bias ? Value() : in[1], args.no_scale ? Value() : in[2]};
}

// The axes that are neither those of the batch nor that of the channels.
template <class Args>
IntList spatial_axes(const Args& args, const Shape& x) {
  IntList kept = x.axes(args.batch_axis, "batch_axis");
  const int channels = x.axis(args.channel_axis, "channel_axis");
  NBLA_REQUIRE(!kept.contains(channels), "batch_axis {} must not include channel_axis {}", args.batch_axis,
               args.channel_axis);
  kept.push_back(channels);
  return other_axes(x, kept);
}

Value stack_moments(const Value& center, const Value& variance, double count) {
  const Shape row{1, center.shape().count()};
  return concatenate({reshape(center, row), reshape(variance, row), constant(row, count)}, 0);
}

Value row_of(const Value& moments, int row, const Shape& statistic) {
  return reshape(slice(moments, 0, row, 1), statistic);
}

// An op whose first five inputs, and whose state, are those of batch normalisation.
template <class Args>
struct OnBatchNormalization : Composite<Args> {
  OpPtr plain;

  void prepare() {
    plain = schema::BatchNormalization{.axes = this->axes,
                                       .decay_rate = this->decay_rate,
                                       .eps = this->eps,
                                       .batch_stat = this->batch_stat}
                .make();
  }
  Values expand(const Values& in) const override {
    return emit_all(plain, Values(in.begin(), in.begin() + 5));
  }
  Updates updates() const override { return plain->updates(); }
};

}  // namespace

struct GroupNormalization : Composite<schema::GroupNormalization> {
  Values expand(const Values& in) const override {
    const Shape& x = in[0].shape();
    const IntList over = spatial_axes(*this, x);
    const int channels = x.axis(channel_axis);
    NBLA_REQUIRE(num_groups >= 1 && num_groups <= x[channels] && x[channels] % num_groups == 0,
                 "num_groups must divide the {} channels of x {}, got {}", x[channels], x, num_groups);
    for (int i = 1; i < in.size(); ++i)
      check_parameter(info().input(i).name, in[i], with_unit_axes(x, other_axes(x, {channels})), in[0]);

    const int64_t size = x[channels] / num_groups;
    const Values results = emit_all(
        schema::StandardizeGroups{.axes = over, .eps = eps, .channel_axis = channels, .group_size = size},
        used_inputs(*this, in));
    Shape groups = results[1].shape().with_dim(channels, 1);
    groups.insert(channels, num_groups);
    const auto of_groups = [&](const Value& of_channels) {
      return reshape(slice(of_channels, channels, 0, num_groups, size), groups);
    };
    return {results[0], of_groups(results[1]), of_groups(results[2]), results[1], results[2]};
  }
};
NBLA_DEFINE_OP(GroupNormalization)

struct InstanceNormalization : Composite<schema::InstanceNormalization> {
  Values expand(const Values& in) const override {
    const Shape& x = in[0].shape();
    const IntList over = spatial_axes(*this, x);
    const Shape each_sample = with_unit_axes(x, over),
                shared = with_unit_axes(each_sample, x.axes(batch_axis));
    for (int i = 1; i < in.size(); ++i) {
      NBLA_REQUIRE(!in[i] || in[i].shape() == shared || in[i].shape() == each_sample,
                   "{} must have shape {} or {} for x {}, got {}", info().input(i).name, shared, each_sample,
                   x, in[i].shape());
    }
    return emit_all(schema::Standardize{.axes = over, .eps = eps}, used_inputs(*this, in));
  }
};
NBLA_DEFINE_OP(InstanceNormalization)

struct TensorNormalization : Composite<schema::TensorNormalization> {
  Values expand(const Values& in) const override {
    const Shape& x = in[0].shape();
    const IntList over = other_axes(x, x.axes(axes));
    for (int i = 1; i < in.size(); ++i)
      check_parameter(info().input(i).name, in[i], with_unit_axes(x, over), in[0]);
    return emit_all(schema::Standardize{.axes = over, .eps = eps}, used_inputs(*this, in));
  }
};
NBLA_DEFINE_OP(TensorNormalization)

struct WeightStandardization : Composite<schema::WeightStandardization> {
  Values expand(const Values& in) const override {
    const Shape& w = in[0].shape();
    const IntList over = other_axes(w, {w.axis(channel_axis, "channel_axis")});
    return emit_all(schema::Standardize{.axes = over, .eps = eps}, in);
  }
};
NBLA_DEFINE_OP(WeightStandardization)

struct FusedBatchNormalization : OnBatchNormalization<schema::FusedBatchNormalization> {
  Values expand(const Values& in) const override {
    const Value& z = in[5];
    check_parameter("z", z, in[0].shape(), in[0]);
    Values outputs = OnBatchNormalization::expand(in);
    outputs[0] =
        in_one_pass([&] { return Values{emit(schema::ReLU{}, z ? outputs[0] + z : outputs[0])}; })[0];
    return outputs;
  }
};
NBLA_DEFINE_OP(FusedBatchNormalization)

using SyncBatchNormalization = OnBatchNormalization<schema::SyncBatchNormalization>;
NBLA_DEFINE_OP(SyncBatchNormalization)

struct BatchMoments : Composite<schema::BatchMoments> {
  IntList over(const Shape& x) const { return other_axes(x, x.axes(axes)); }
  double count(const Shape& x) const { return static_cast<double>(x.permuted(over(x)).count()); }

  Values expand(const Values& in) const override {
    const Shape& x = in[0].shape();
    const Values moments = moments_of(in[0], over(x), 0);
    return {stack_moments(moments[0], moments[1], count(x))};
  }

  Reads grad_reads(const GradQuery&) const override { return Reads::input(0) | Reads::output(0); }
  // dx = (dmean + 2 (x - mean) dvariance) / count
  void grad(Grad& g) const override {
    const Shape &x = g.input_shape(0), statistic = with_unit_axes(x, over(x));
    const Value weights = g.dy() / count(x), center = row_of(g.output(), 0, statistic);
    const Value offset = row_of(weights, 0, statistic), slope = 2 * row_of(weights, 1, statistic);
    g.add(0, emit(schema::Normalize{}, g.input(0), center, slope, 1, offset));
  }
};
NBLA_DEFINE_OP(BatchMoments)

struct NormalizeByMoments : Composite<schema::NormalizeByMoments> {
  Values expand(const Values& in) const override {
    const Value &x = in[0], &running_mean = in[3], &running_variance = in[4], &moments = in[5];
    const Shape statistic = with_unit_axes(x.shape(), other_axes(x.shape(), x.shape().axes(axes)));
    check_parameter("mean", running_mean, statistic, x);
    check_parameter("variance", running_variance, statistic, x);
    check_parameter("moments", moments, {3, statistic.count()}, x);
    const Value center = row_of(moments, 0, statistic), variance = row_of(moments, 1, statistic);
    const Value n = row_of(moments, 2, statistic);
    const Value y = emit_all(schema::BatchNormalization{.axes = axes, .eps = eps, .batch_stat = false},
                             {x, in[1], in[2], center, variance})[0];
    return {y, center, variance, averaged(running_mean, center, decay_rate),
            averaged(running_variance, variance * (n / max(n - 1, 1)), decay_rate)};
  }
  Updates updates() const override { return schema::BatchNormalization{.axes = axes}.make()->updates(); }

  Reads grad_reads(const GradQuery&) const override {
    return Reads::input(0) | Reads::input(2) | Reads::input(5);
  }
  // With r = 1 / sqrt(variance + eps), a = sum(dy) and b = sum(dy (x - mean)):
  //   dx = gamma r dy,  dbeta = a,  dgamma = r b,  dmean = -gamma r a,  dvariance = -gamma r^3 b / 2
  void grad(Grad& g) const override {
    const Value &x = g.input(0), &moments = g.input(5), dy = g.dy();
    const Shape& statistic = g.input_shape(2);
    const IntList over = other_axes(x.shape(), x.shape().axes(axes));
    const Value center = row_of(moments, 0, statistic), r = pow(row_of(moments, 1, statistic) + eps, -0.5);
    const Value slope = g.input(2) * r;
    const Values sums = in_one_pass([&] { return Values{sum(dy, over), sum(dy * (x - center), over)}; });
    if (g.wants(0)) g.add(0, dy * slope);
    if (g.wants(1)) g.add(1, sums[0]);
    if (g.wants(2)) g.add(2, r * sums[1]);
    if (!g.wants(5)) return;
    const Value dmean = g.dy(1) - slope * sums[0], dvariance = g.dy(2) - 0.5 * slope * r * r * sums[1];
    g.add(5, stack_moments(dmean, dvariance, 0));
  }
};
NBLA_DEFINE_OP(NormalizeByMoments)

struct MeanSubtraction : Composite<schema::MeanSubtraction> {
  IntList batch_axes(const Shape& x) const { return iota(x.axis(base_axis, "base_axis")); }

  Values expand(const Values& in) const override {
    const Value &x = in[0], &old_mean = in[1], &batches = in[2];
    const IntList batch = batch_axes(x.shape());
    check_parameter("mean", old_mean, x.shape().slice(batch.size(), x.ndim()), x);
    NBLA_REQUIRE(batches.shape().count() == 1, "t must have one element, got shape {}", batches.shape());
    if (!update_running_mean) return {x - old_mean};
    const Value count = batches + 1, batch_mean = reshape(mean(x, batch), old_mean.shape());
    const Value new_mean = old_mean + (batch_mean - old_mean) / reshape(count, {});
    return {x - new_mean, new_mean, cast(count, DType::int32)};
  }
  Updates updates() const override {
    if (!update_running_mean) return {};
    return {{.input = 1, .output = 1}, {.input = 2, .output = 2}};
  }

  Reads grad_reads(const GradQuery&) const override {
    return update_running_mean ? Reads::output(2) : Reads{};
  }
  // The new mean holds 1 / t of the batch's, so dx = dy - mean(dy) / t.
  void grad(Grad& g) const override {
    const Value dy = g.dy();
    if (!update_running_mean) return g.add(0, dy);
    g.add(0, dy - mean(dy, batch_axes(dy.shape())) / reshape(g.output(2), {}));
  }
};
NBLA_DEFINE_OP(MeanSubtraction)

}  // namespace nbla::ops
