#include "kernels/random.hpp"

#include "core/thread_pool.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

using math_detail::polynomial;
using Words = WordPair<Bits>;

// Calls body(i, used, words) for each vector of `count` elements, whose counters are first, first + step, ...
template <class Body>
NBLA_INLINE void for_each_word(Threefry generator, int64_t first, int64_t step, int64_t count, Body body) {
  Words counters;
  if ((first + lanes * step) >> 32 == 0) {
    counters = {uint32_t(first) + Bits(lane_numbers()) * uint32_t(step), Bits{}};
  } else {
    uint32_t low[lanes], high[lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      low[lane] = first + lane * step;
      high[lane] = (first + lane * step) >> 32;
    }
    __builtin_memcpy(&counters.low, low, sizeof low);
    __builtin_memcpy(&counters.high, high, sizeof high);
  }
  const uint32_t step_low = lanes * step, step_high = lanes * step >> 32;
  for_each_vector(count, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
    body(i, used, generator(counters.low, counters.high));
    counters.low += step_low;
    counters.high += step_high - Bits(counters.low < step_low);  // true is -1: the carry
  });
}

template <class Body>
NBLA_INLINE void draw_on_all_threads(Threefry generator, int64_t count, Body body) {
  parallel_for(count, 8, [&](int64_t begin, int64_t end) {
    for_each_word(generator, begin, 1, end - begin,
                  [&](int64_t i, int64_t used, Words words)
                      NBLA_INLINE_LAMBDA { body(begin + i, used, words); });
  });
}

// A multiple of 2^-24 in [0, 1).
NBLA_INLINE Vec fraction(Bits word) { return to_floats(Ints(word >> 8)) * 0x1p-24f; }

// The logarithm of a uniform number. With 31 bits, it reaches -22.
NBLA_INLINE Vec log_of_uniform(Bits word) { return log((to_floats(Ints(word >> 1)) + 0.5f) * 0x1p-31f); }

// Box and Muller's transform. The angle lies within a quarter turn of zero, where Taylor's series is enough.
NBLA_INLINE Vec normal(Words words) {
  const Vec angle = (fraction(words.high) - 0.5f + 0x1p-25f) * 3.14159265f;
  const Vec sine =
      angle * polynomial(angle * angle, 1, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880, -1.f / 39916800);
  return sqrt(-2 * log_of_uniform(words.low)) * sine;
}

// factor * exp(exponent). For a small k it would underflow as one number.
struct Gamma {
  Vec factor, exponent;
};

// Marsaglia and Tsang's method. Each lane keeps its first accepted attempt, whatever the others need.
Gamma gamma(Threefry attempts, Words element, float k) {
  const float d = (k < 1 ? k + 1 : k) - 1.f / 3, c = 1 / (3 * __builtin_sqrtf(d));
  Gamma result{0, 0};
  for (uint64_t attempt = 0; any(result.factor == 0); ++attempt) {
    const Words first = attempts.branch(attempt)(element.low, element.high),
                second = attempts(first.low, first.high);
    const Vec t = c * normal(first), square = t * t;
    // The logarithm of the chance of acceptance, over 3 d. Near t = 0 its terms cancel, so a series takes
    // over.
    const Vec chance =
        select(abs(t) < 0.1f, square * square * polynomial(t, -1.f / 4, 1.f / 5, -1.f / 6, 1.f / 7),
               log1p(t) - t + square * (0.5f - t * (1.f / 3)));
    const Mask taken = result.factor == 0 && t > -1 && log_of_uniform(second.low) <= 3 * chance * d;
    result.factor = select(taken, d * (1 + t) * (1 + t) * (1 + t), result.factor);
    if (k < 1)
      result.exponent = select(taken, at_least(log_of_uniform(second.high) / k, -1e38f), result.exponent);
  }
  return result;
}

}  // namespace

void draw_uniform(Threefry generator, float low, float high, float* y, int64_t count) {
  const float largest = __builtin_nextafterf(high, low);
  const float half_width = high / 2 - low / 2;  // the whole width may overflow
  draw_on_all_threads(generator, count, [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    const Vec half_way = fraction(words.low) * half_width;
    at_most(low + half_way + half_way, largest).store(y + i, used);
  });
}

void draw_integers(Threefry generator, int64_t low, int64_t high, int32_t* y, int64_t count) {
  draw_on_all_threads(generator, count, [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    for (int lane = 0; lane < used; ++lane) {
      y[i + lane] = low + number_below(high - low, words.low[lane], words.high[lane]);
    }
  });
}

void draw_normal(Threefry generator, float mean, float deviation, float* y, int64_t count) {
  draw_on_all_threads(generator, count, [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    fma(normal(words), deviation, mean).store(y + i, used);
  });
}

void draw_gamma(Threefry generator, float k, float scale, float* y, int64_t count) {
  const Threefry attempts = generator.branch(0);
  draw_on_all_threads(generator.branch(1), count,
                      [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
                        const Gamma number = gamma(attempts, words, k);
                        (number.factor * exp(number.exponent) * scale).store(y + i, used);
                      });
}

// a / (a + b), for gamma numbers a and b.
void draw_beta(Threefry generator, float alpha, float beta, float* y, int64_t count) {
  const Threefry attempts_a = generator.branch(0), attempts_b = generator.branch(1);
  draw_on_all_threads(generator.branch(2), count,
                      [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
                        const Gamma a = gamma(attempts_a, words, alpha), b = gamma(attempts_b, words, beta);
                        (1 / (1 + b.factor / a.factor * exp(b.exponent - a.exponent))).store(y + i, used);
                      });
}

void drop_out(Threefry generator, int64_t first, int64_t step, double p, const float* x, float* y,
              int64_t count) {
  const uint32_t threshold = p * 0x1p32;
  const Ints scale = to_bits(1 / (1 - p));
  for_each_word(generator, first, step, count, [&](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    (Vec::load(x + i, used) * from_bits(words.low >= threshold ? scale : Ints{})).store(y + i, used);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
