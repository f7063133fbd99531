#pragma once

#include "ops/random.hpp"

namespace nbla::ops {

// The number of successes in n trials of probability p. It is drawn for the rarer of the two outcomes.
class Binomial {
 public:
  Binomial(double n, double p)
      : counts_failures_(p > 0.5),
        n_(n),
        p_(std::min(p, 1 - p)),
        odds_(p_ / (1 - p_)),
        none_(std::exp(n * std::log1p(-p_))) {}

  NBLA_INLINE double draw(Dice& dice) const {
    const double count = n_ * p_ < 30 ? by_inversion(dice) : by_rejection(dice);
    return counts_failures_ ? n_ - count : count;
  }

 private:
  NBLA_INLINE double by_inversion(Dice& dice) const {
    double count = 0, mass = none_;
    for (double left = dice.uniform(); left > mass && mass > 0 && count < n_; ++count) {
      left -= mass;
      mass *= odds_ * (n_ - count) / (count + 1);
    }
    return count;
  }

  // Hoermann's transformed rejection ("The generation of binomial random variates", 1993).
  NBLA_INLINE double by_rejection(Dice& dice) const {
    const double deviation = std::sqrt(n_ * p_ * (1 - p_)), mode = std::floor((n_ + 1) * p_);
    const double b = 1.15 + 2.53 * deviation, a = -0.0873 + 0.0248 * b + 0.01 * p_;
    while (true) {
      const double u = dice.uniform() - 0.5, v = dice.uniform(), margin = 0.5 - std::abs(u);
      const double count = std::floor((2 * a / margin + b) * u + n_ * p_ + 0.5);
      if (count < 0 || count > n_) continue;
      if (margin >= 0.07 && v <= 0.92 - 4.2 / b) return count;
      const double height = v * (2.83 + 5.1 / b) * deviation / (a / (margin * margin) + b);
      if (std::log(height) <= log_mass(count) - log_mass(mode)) return count;
    }
  }

  // Up to a constant.
  NBLA_INLINE double log_mass(double count) const {
    return count * std::log(odds_) - log_gamma(count + 1) - log_gamma(n_ - count + 1);
  }

  NBLA_INLINE static double log_gamma(double x) {
#if defined(__CUDA_ARCH__) || defined(_WIN32)  // neither has lgamma_r
    return ::lgamma(x);
#else
    int sign;  // plain lgamma would write it to a global variable, from all threads
    return ::lgamma_r(x, &sign);
#endif
  }

  bool counts_failures_;
  double n_, p_, odds_, none_;
};

}  // namespace nbla::ops
