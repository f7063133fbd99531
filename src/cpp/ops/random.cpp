#include "schema/random.hpp"

#include <cmath>
#include <numeric>

#include "core/loop_nest.hpp"
#include "core/scratch_vector.hpp"
#include "core/thread_pool.hpp"
#include "kernels/random.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/binomial.hpp"
#include "ops/random.hpp"
#include "ops/sampling.hpp"

namespace nbla::ops {

struct Rand : Kernel<schema::Rand> {
  Types infer(const Values&) const override {
    NBLA_REQUIRE(fits_float32(low) && fits_float32(high) && low <= high,
                 "low and high must be finite, with low <= high, got {} and {}", low, high);
    return {{shape}};
  }
  void run(const Call& call) const override {
    kernels::draw_uniform(generator_of(call), low, high, call.out[0].data(), call.out[0].shape.count());
  }
};
NBLA_DEFINE_OP(Rand)

struct Randint : Kernel<schema::Randint> {
  Types infer(const Values&) const override {
    NBLA_REQUIRE(low < high, "high must be greater than low, got low {} and high {}", low, high);
    NBLA_REQUIRE(low >= INT32_MIN && high - 1 <= INT32_MAX,
                 "the numbers must fit int32, got low {} and high {}", low, high);
    return {{shape, DType::int32}};
  }
  void run(const Call& call) const override {
    kernels::draw_integers(generator_of(call), low, high, call.out[0].data<int32_t>(),
                           call.out[0].shape.count());
  }
};
NBLA_DEFINE_OP(Randint)

struct Randn : Kernel<schema::Randn> {
  Types infer(const Values&) const override {
    NBLA_REQUIRE(fits_float32(mu) && fits_float32(sigma), "mu and sigma must be finite, got {} and {}", mu,
                 sigma);
    return {{shape}};
  }
  void run(const Call& call) const override {
    kernels::draw_normal(generator_of(call), mu, sigma, call.out[0].data(), call.out[0].shape.count());
  }
};
NBLA_DEFINE_OP(Randn)

struct RandBinomial : Kernel<schema::RandBinomial> {
  Types infer(const Values&) const override {
    NBLA_REQUIRE(n >= 0 && n <= INT32_MAX, "n must be from 0 to 2^31 - 1, got {}", n);
    NBLA_REQUIRE(p >= 0 && p <= 1, "p must be from 0 to 1, got {}", p);
    return {{shape}};
  }
  void run(const Call& call) const override {
    const Binomial binomial(n, p);
    const kernels::Threefry generator = generator_of(call);
    float* const y = call.out[0].data();
    parallel_for(call.out[0].shape.count(), 100, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        Dice dice(generator, i);
        y[i] = binomial.draw(dice);
      }
    });
  }
};
NBLA_DEFINE_OP(RandBinomial)

struct RandBeta : Kernel<schema::RandBeta> {
  Types infer(const Values&) const override {
    check_positive("alpha", alpha);
    check_positive("beta", beta);
    return {{shape}};
  }
  void run(const Call& call) const override {
    kernels::draw_beta(generator_of(call), alpha, beta, call.out[0].data(), call.out[0].shape.count());
  }
};
NBLA_DEFINE_OP(RandBeta)

struct RandGamma : Kernel<schema::RandGamma> {
  Types infer(const Values&) const override {
    check_positive("k", k);
    check_positive("theta", theta);
    return {{shape}};
  }
  void run(const Call& call) const override {
    kernels::draw_gamma(generator_of(call), k, theta, call.out[0].data(), call.out[0].shape.count());
  }
};
NBLA_DEFINE_OP(RandGamma)

struct DrawIndices : Kernel<schema::DrawIndices> {
  Types infer(const Values& in) const override {
    check_rank("w", in[0].shape(), 2);
    check_shape("key", in[1], {2});
    return {{{in[0].dim(0), 1, count}}};
  }

  void check_weights(std::span<const float> weights) const {
    int64_t positive = 0;
    for (const float weight : weights) {
      NBLA_REQUIRE(weight >= 0 && std::isfinite(weight), bad_weight, weight);
      positive += weight > 0;
    }
    NBLA_REQUIRE(positive >= (replace ? 1 : count), too_few_weights, replace ? 1 : count, positive);
  }

  void draw_with_replacement(Dice& dice, std::span<const float> weights, float* indices) const {
    ScratchVector<double> sums(weights.size());
    std::inclusive_scan(weights.begin(), weights.end(), sums.begin(), std::plus(), 0.0);
    for (int64_t i = 0; i < count; ++i) {
      indices[i] = std::ranges::lower_bound(sums, dice.uniform() * sums.back()) - sums.begin();
    }
  }

  // Each entry waits for an exponential time at the rate of its weight, and the first to arrive are drawn.
  void draw_without_replacement(Dice& dice, std::span<const float> weights, float* indices) const {
    ScratchVector<std::pair<double, int64_t>> arrivals;
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      if (weights[i] > 0) arrivals.emplace_back(dice.waiting_time(weights[i]), i);
    }
    std::ranges::partial_sort(arrivals, arrivals.begin() + count);
    for (int64_t i = 0; i < count; ++i) indices[i] = arrivals[i].second;
  }

  void run(const Call& call) const override {
    const int64_t entries = call.in[0].shape[1];
    parallel_for(call.in[0].shape[0], 16 * (entries + count), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const std::span<const float> weights(call.in[0].data() + row * entries, entries);
        check_weights(weights);
        Dice dice(generator_of(call), row);
        float* const indices = call.out[0].data() + row * count;
        replace ? draw_with_replacement(dice, weights, indices)
                : draw_without_replacement(dice, weights, indices);
      }
    });
  }
};
NBLA_DEFINE_OP(DrawIndices)

struct RandomChoice : Composite<schema::RandomChoice> {
  static constexpr int indices_output = 1;

  Values expand(const Values& in) const override {
    const Value &x = in[0], &w = in[1];
    NBLA_REQUIRE(x.ndim() >= 1 && x.shape() == w.shape(),
                 "x and w must have one shape, with an axis, got {} and {}", x.shape(), w.shape());
    const Shape rows = x.shape().slice(0, x.ndim() - 1), draws = shape.empty() ? Shape{1} : Shape(shape);
    draws.validate();
    const int64_t entries = x.dim(-1);
    NBLA_REQUIRE(entries >= 1 && entries <= 1 << 24, "x must have 1 to 2^24 entries to choose from, got {}",
                 entries);
    NBLA_REQUIRE(replace || draws.count() <= entries, "cannot draw {} of {} entries without replacement",
                 draws.count(), entries);
    const Value indices =
        emit(schema::DrawIndices{draws.count(), replace}, reshape(w, {rows.count(), entries}), in[2]);
    return {reshape(sample(reshape(x, {rows.count(), 1, entries}), indices, {.nearest = true}), rows + draws),
            indices};
  }

  Reads grad_reads(const GradQuery&) const override { return Reads::output(indices_output); }
  void grad(Grad& g) const override {
    const Value& indices = g.output(indices_output);
    const Value placed =
        unsample(reshape(g.dy(), indices.shape()), indices, {g.input_shape(0).dim(-1)}, {.nearest = true});
    for (int i = 0; i < 2; ++i) g.add(i, reshape(placed, g.input_shape(i)));  // w too, as in nnabla
  }
};
NBLA_DEFINE_OP(RandomChoice)

// For one key it is linear and its own transpose, so no mask is kept.
struct Dropout : Kernel<schema::Dropout> {
  Types infer(const Values& in) const override {
    NBLA_REQUIRE(p >= 0 && p < 1, "p must be at least 0 and less than 1, got {}", p);
    return {in[0].type()};
  }
  void arrange(Arrangement& a) const override {
    const AxisOrder order = a.input(0).order();
    a.require(0, order);
    a.produce(0, order);
  }
  // Walks the elements in the order of memory, and numbers them in logical order.
  void run(const Call& call) const override {
    const View &x = call.in[0], &y = call.out[0];
    const Layout logical = Layout::dense(y.shape), *const layouts[] = {&logical, &y};
    LoopNest rows(y.shape, y.order(), layouts, 2);
    const LoopNest::Loop row = rows.take_innermost();
    const kernels::Threefry generator = generator_of(call);
    parallel_for(y.shape.count(), 8, [&](int64_t begin, int64_t end) {
      int64_t offsets[2] = {};
      LoopNest::Cursor cursor(rows, begin / row.size, offsets);
      for (int64_t column = begin % row.size; begin < end; column = 0, cursor.advance()) {
        const int64_t count = std::min(row.size - column, end - begin), step = row.strides[0];
        kernels::drop_out(generator, offsets[0] + column * step, step, p, x.data() + begin, y.data() + begin,
                          count);
        begin += count;
      }
    });
  }
  bool can_overwrite(int input, int) const override { return input == 0; }

  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override { g.add(0, emit<Schema>(*this, g.dy(), g.input(1))); }
};
NBLA_DEFINE_OP(Dropout)

}  // namespace nbla::ops
