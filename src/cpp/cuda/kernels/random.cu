// Random numbers. For one key, they are the CPU's, up to rounding.
#include "schema/random.hpp"

#include "cuda/kernel.hpp"
#include "cuda/kernels/draws.hpp"
#include "cuda/kernels/lines.hpp"
#include "cuda/launch.hpp"
#include "ops/binomial.hpp"
#include "ops/ranking.hpp"

namespace nbla::cuda {
namespace {

using kernels::Threefry;

template <class T, class Distribution>
struct DrawEach {
  const RandomKey* key;
  T* y;
  Distribution draw;

  NBLA_DEVICE void operator()(int64_t i) const { y[i] = static_cast<T>(draw(generator_of(*key), i)); }
};

// y[i] = draw(generator, i)
template <class T = float, class Distribution>
void draw_each(Gpu& gpu, const Call& call, const Distribution& draw) {
  for_each(gpu, call.out[0].shape.count(),
           DrawEach<T, Distribution>{key_of(call), call.out[0].data<T>(), draw});
}

void draw_uniform(Gpu& gpu, const schema::Rand& args, const Call& call) {
  const float low = args.low, high = args.high;
  draw_each(gpu, call,
            [=] NBLA_DEVICE(Threefry generator, int64_t i) { return uniform_at(generator, i, low, high); });
}

void draw_normal(Gpu& gpu, const schema::Randn& args, const Call& call) {
  const float mu = args.mu, sigma = args.sigma;
  draw_each(gpu, call,
            [=] NBLA_DEVICE(Threefry generator, int64_t i) { return normal_at(generator, i, mu, sigma); });
}

void draw_integers(Gpu& gpu, const schema::Randint& args, const Call& call) {
  const int64_t low = args.low, high = args.high;
  draw_each<int32_t>(gpu, call, [=] NBLA_DEVICE(Threefry generator, int64_t i) {
    const Draw::Words words = words_at(generator, i);
    return low + kernels::number_below(high - low, words.low, words.high);
  });
}

void draw_binomial(Gpu& gpu, const schema::RandBinomial& args, const Call& call) {
  const Binomial binomial(args.n, args.p);
  draw_each(gpu, call, [=] NBLA_DEVICE(Threefry generator, int64_t i) {
    Dice dice(generator, i);
    return binomial.draw(dice);
  });
}

void draw_gamma(Gpu& gpu, const schema::RandGamma& args, const Call& call) {
  const float k = args.k, theta = args.theta;
  draw_each(gpu, call, [=] NBLA_DEVICE(Threefry generator, int64_t i) {
    return Draw::gamma(generator.branch(0), words_at(generator.branch(1), i), k, theta).raw;
  });
}

void draw_beta(Gpu& gpu, const schema::RandBeta& args, const Call& call) {
  const float alpha = args.alpha, beta = args.beta;
  draw_each(gpu, call, [=] NBLA_DEVICE(Threefry generator, int64_t i) {
    return Draw::beta(generator.branch(0), generator.branch(1), words_at(generator.branch(2), i), alpha, beta)
        .raw;
  });
}

// The elements are numbered in logical order.
void drop_out(Gpu& gpu, const schema::Dropout& args, const Call& call) {
  const kernels::DropRule rule(args.p);
  const RandomKey* const key = key_of(call);
  const float* const x = call.in[0].data();
  float* const y = call.out[0].data();
  const Layout logical = Layout::dense(call.out[0].shape);
  for_each_element<2>(gpu, {&call.out[0], &logical}, [=] NBLA_DEVICE(Offsets<2> at) {
    y[at[0]] = x[at[0]] * (words_at(generator_of(*key), at[1]).low >= rule.threshold ? rule.scale : 0);
  });
}

void check_weights(Gpu& gpu, const View& weights, int64_t fewest) {
  const Fault bad = gpu.fault(bad_weight), too_few = gpu.fault(too_few_weights);
  const int64_t entries = weights.shape[1];
  const float* const all = weights.data();
  for_each_team(gpu, weights.shape[0], entries, [=] NBLA_DEVICE(int64_t row, const Team& team) {
    const float* const w = all + row * entries;
    team.for_each(entries, [&](int64_t i) {
      if (!(w[i] >= 0 && w[i] < __builtin_inff())) report(bad, w[i]);
    });
    const int64_t positive = sum_over(team, entries, [&](int64_t i) { return int64_t{w[i] > 0}; });
    team.for_each(positive < fewest, [&](int64_t) { report(too_few, fewest, positive); });
  });
}

void draw_with_replacement(Gpu& gpu, const Call& call, int64_t count) {
  const Tensor table = gpu.temporary(call.in[0].shape, DType::float64);
  const int64_t entries = call.in[0].shape[1];
  const float* const weights = call.in[0].data();
  double* const sums = table.data<double>();
  for_each(gpu, call.in[0].shape[0], [=] NBLA_DEVICE(int64_t row) {
    double sum = 0;
    for (int64_t i = row * entries; i < (row + 1) * entries; ++i) sums[i] = sum += weights[i];
  });
  draw_each(gpu, call, [=] NBLA_DEVICE(Threefry generator, int64_t i) {
    const double* const own = sums + i / count * entries;
    Dice dice(generator, i / count);
    dice.skip(i % count);
    const double target = dice.uniform() * own[entries - 1];
    return count_before(own, entries, [&](double sum) { return sum < target; });
  });
}

// Each entry waits for an exponential time, and the first to arrive are drawn. They are ranked by the times'
// logarithms, which float32 can hold. A NaN never arrives.
void draw_without_replacement(Gpu& gpu, const Call& call, int64_t count) {
  const Tensor table = gpu.temporary(call.in[0].shape);
  const int64_t entries = call.in[0].shape[1];
  const RandomKey* const key = key_of(call);
  const float* const weights = call.in[0].data();
  float *const times = table.data(), *const indices = call.out[0].data();
  for_each(gpu, call.in[0].shape[0], [=] NBLA_DEVICE(int64_t row) {
    Dice dice(generator_of(*key), row);
    for (int64_t i = row * entries; i < (row + 1) * entries; ++i)
      times[i] =
          weights[i] > 0 ? static_cast<float>(::log(dice.waiting_time(weights[i]))) : __builtin_nanf("");
  });
  const Tensor sorted = sorted_keys(gpu, table, false);
  const SortKey* const keys = sorted.data<SortKey>();
  for_each(gpu, call.out[0].shape.count(), [=] NBLA_DEVICE(int64_t i) {
    indices[i] = static_cast<float>(position_of(keys[i / count * entries + i % count]));
  });
}

void draw_indices(Gpu& gpu, const schema::DrawIndices& args, const Call& call) {
  check_weights(gpu, call.in[0], args.replace ? 1 : args.count);
  (args.replace ? draw_with_replacement : draw_without_replacement)(gpu, call, args.count);
}

}  // namespace

NBLA_DEVICE_KERNEL(Rand, draw_uniform)
NBLA_DEVICE_KERNEL(Randn, draw_normal)
NBLA_DEVICE_KERNEL(Randint, draw_integers)
NBLA_DEVICE_KERNEL(RandBinomial, draw_binomial)
NBLA_DEVICE_KERNEL(RandGamma, draw_gamma)
NBLA_DEVICE_KERNEL(RandBeta, draw_beta)
NBLA_DEVICE_KERNEL(Dropout, drop_out)
NBLA_DEVICE_KERNEL(DrawIndices, draw_indices)

}  // namespace nbla::cuda
