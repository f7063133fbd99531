// Turns random bits into numbers, for the CPU's vectors and a device's single floats alike.
#pragma once

#include "kernels/threefry.hpp"

namespace nbla::kernels {

// `Lanes` has a value type `Value` (see formulas/formula.hpp), a type `Word` of as many uint32_t, and
// `to_value`, which converts a word below 2^31.
template <class Lanes>
struct Distributions {
  using V = typename Lanes::Value;
  using Word = typename Lanes::Word;
  using Words = WordPair<Word>;

  // A multiple of 2^-24 in [0, 1).
  NBLA_INLINE static V fraction(Word word) { return Lanes::to_value(word >> 8) * 0x1p-24f; }

  // From [low, high). `largest` is the float before `high`.
  NBLA_INLINE static V uniform(Words words, float low, float high, float largest) {
    const V half_way = fraction(words.low) * (high / 2 - low / 2);  // the whole width may overflow
    return at_most(low + half_way + half_way, largest);
  }

  // Box and Muller's transform. The angle lies within a quarter turn of zero, where Taylor's series is
  // enough.
  NBLA_INLINE static V normal(Words words) {
    const V angle = (fraction(words.high) - 0.5f + 0x1p-25f) * 3.14159265f, square = angle * angle;
    V series = fma(fma(square, -1.f / 39916800, 1.f / 362880), square, -1.f / 5040);
    series = fma(fma(fma(series, square, 1.f / 120), square, -1.f / 6), square, 1);
    return sqrt(-2 * log_of_uniform(words.low)) * (angle * series);
  }

  // The element's words come from generator.branch(1), and `attempts` is generator.branch(0).
  NBLA_INLINE static V gamma(Threefry attempts, Words element, float k, float scale) {
    const SplitNumber number = split_gamma(attempts, element, k);
    return number.factor * exp(number.exponent) * scale;
  }

  // a / (a + b), for gamma numbers a and b. The generators are the branches 0, 1 and, for the element, 2.
  NBLA_INLINE static V beta(Threefry attempts_a, Threefry attempts_b, Words element, float k_a, float k_b) {
    const SplitNumber a = split_gamma(attempts_a, element, k_a), b = split_gamma(attempts_b, element, k_b);
    return 1 / (1 + b.factor / a.factor * exp(b.exponent - a.exponent));
  }

 private:
  // factor * exp(exponent). For a small k, a gamma number would underflow as one float.
  struct SplitNumber {
    V factor, exponent;
  };

  // The logarithm of a uniform number. With 31 bits, it reaches -22.
  NBLA_INLINE static V log_of_uniform(Word word) {
    return log((Lanes::to_value(word >> 1) + 0.5f) * 0x1p-31f);
  }

  // Marsaglia and Tsang's method. Each lane keeps its first accepted attempt, whatever the others need.
  NBLA_INLINE static SplitNumber split_gamma(Threefry attempts, Words element, float k) {
    const float d = (k < 1 ? k + 1 : k) - 1.f / 3;
    const V c = 1 / (3 * sqrt(V(d)));
    SplitNumber result{0, 0};
    for (uint64_t attempt = 0; any(result.factor == 0); ++attempt) {
      const Words first = attempts.branch(attempt)(element.low, element.high),
                  second = attempts(first.low, first.high);
      const V t = c * normal(first), square = t * t;
      // The logarithm of the chance of acceptance, over 3 d. Near t = 0 its terms cancel, so a series takes
      // over.
      const V series = fma(fma(fma(t, 1.f / 7, -1.f / 6), t, 1.f / 5), t, -1.f / 4);
      const V chance =
          select(abs(t) < 0.1f, square * square * series, log1p(t) - t + square * (0.5f - t * (1.f / 3)));
      const auto taken = result.factor == 0 && t > -1 && log_of_uniform(second.low) <= 3 * chance * d;
      result.factor = select(taken, d * (1 + t) * (1 + t) * (1 + t), result.factor);
      if (k < 1)
        result.exponent = select(taken, at_least(log_of_uniform(second.high) / k, -1e38f), result.exponent);
    }
    return result;
  }
};

// An element is dropped with probability p: if its low word is below the threshold. The others are scaled.
struct DropRule {
  NBLA_INLINE explicit DropRule(double p)
      : threshold(static_cast<uint32_t>(p * 0x1p32)), scale(static_cast<float>(1 / (1 - p))) {}

  uint32_t threshold;
  float scale;
};

}  // namespace nbla::kernels
