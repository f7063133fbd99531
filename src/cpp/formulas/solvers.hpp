// An update rule derives from its generated arguments and has
//
//   template <class V> void update(V& w, V g, V& state...) const   // the states in the schema's order
//
// It may also have
//
//   void begin_step(const SolverStep&)          works out what is the same for all elements
//   std::optional<double> fused_decay() const   if it decays the weights itself: the default rate
//   int used_states() const                     if its arguments can make the last states needless
//   bool ignores_zeros() const                  whether a gradient of 0 leaves the weight and states as they
//   are V direction(V w, V g, V state...) const     a first pass measures this and w, and gives their norms
//   to void take_norms(double of_weights, double of_direction)
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "formulas/building_blocks.hpp"
#include "schema/solvers.hpp"

namespace nbla::formulas {

struct SolverStep {
  double t;         // counts from 1
  double decay;     // the rate of fused weight decay
  double schedule;  // the learning rate over the one that the solver was made with
};

template <class V> NBLA_INLINE void move_average(V& average, V sample, double decay) {
  average = decay * average + (1 - decay) * sample;
}

// The weight of the first t samples in a moving average that starts at zero.
inline double filled_share(double decay, double t) { return 1 - std::pow(decay, t); }

template <class Rule, class V> NBLA_INLINE void move_moments(const Rule& rule, V g, V& mean, V& var) {
  move_average(mean, g, rule.beta1);
  move_average(var, g * g, rule.beta2);
}

template <class Rule> double unbiased_rate(const Rule& rule, double t) {
  return rule.alpha * std::sqrt(filled_share(rule.beta2, t)) / filled_share(rule.beta1, t);
}

// Bounds on each element's rate, which close in on the final one.
struct RateBounds {
  double low = 0, high = 0;

  template <class Rule> static RateBounds at(const SolverStep& step, const Rule& rule) {
    const double last = rule.final_lr * step.schedule, progress = rule.gamma * step.t;
    return {last * (1 - 1 / (progress + 1)), last * (1 + 1 / progress)};
  }
};

struct Sgd : schema::Sgd {
  bool ignores_zeros() const { return std::isfinite(lr); }

  template <class V> NBLA_INLINE void update(V& w, V g) const { w -= lr * g; }
};

struct Momentum : schema::Momentum {
  template <class V> NBLA_INLINE void update(V& w, V g, V& m) const {
    m = momentum * m + lr * g;
    w -= m;
  }
};

struct SgdW : schema::SgdW {
  double shrink = 0;

  std::optional<double> fused_decay() const { return wd; }
  void begin_step(const SolverStep& step) { shrink = step.schedule * step.decay; }

  template <class V> NBLA_INLINE void update(V& w, V g, V& m) const {
    m = momentum * m + lr * g;
    w -= m + shrink * w;
  }
};

struct Nesterov : schema::Nesterov {
  template <class V> NBLA_INLINE void update(V& w, V g, V& m) const {
    m = momentum * m - lr * g;
    w += momentum * m - lr * g;
  }
};

struct Lars : schema::Lars {
  double decay = 0, rate = 0;

  std::optional<double> fused_decay() const { return 0; }
  void begin_step(const SolverStep& step) { decay = step.decay; }

  template <class V> NBLA_INLINE V direction(V, V g, V) const { return g; }
  NBLA_INLINE void take_norms(double of_weights, double of_gradient) {
    const double size = of_gradient + decay * of_weights;
    rate = of_weights < eps ? lr : lr * coefficient * of_weights / (size < eps ? size + eps : size);
  }

  template <class V> NBLA_INLINE void update(V& w, V g, V& v) const {
    v = momentum * v + rate * (g + decay * w);
    w -= v;
  }
};

struct Adadelta : schema::Adadelta {
  template <class V> NBLA_INLINE void update(V& w, V g, V& e_sqr_delta, V& e_sqr_grad) const {
    move_average(e_sqr_grad, g * g, decay);
    const V delta = sqrt((e_sqr_delta + eps) / (e_sqr_grad + eps)) * g;
    move_average(e_sqr_delta, delta * delta, decay);
    w -= lr * delta;
  }
};

struct Adagrad : schema::Adagrad {
  bool ignores_zeros() const { return std::isfinite(lr) && eps > 0; }

  template <class V> NBLA_INLINE void update(V& w, V g, V& v) const {
    v += g * g;
    w -= lr * g / (sqrt(v) + eps);
  }
};

struct RMSprop : schema::RMSprop {
  template <class V> NBLA_INLINE void update(V& w, V g, V& v) const {
    move_average(v, g * g, decay);
    w -= lr * g / (sqrt(v) + eps);
  }
};

struct RMSpropGraves : schema::RMSpropGraves {
  template <class V> NBLA_INLINE void update(V& w, V g, V& d, V& mean, V& mean_square) const {
    move_average(mean_square, g * g, decay);
    move_average(mean, g, decay);
    // Under a large steady gradient, rounding alone can make the variance negative.
    d = momentum * d - lr * g / sqrt(at_least(mean_square - mean * mean, 0) + eps);
    w += d;
  }
};

struct Adam : schema::Adam {
  double rate = 0;

  void begin_step(const SolverStep& step) { rate = unbiased_rate(*this, step.t); }

  template <class V> NBLA_INLINE void update(V& w, V g, V& mean, V& var) const {
    move_moments(*this, g, mean, var);
    w -= rate * mean / (sqrt(var) + eps);
  }
};

struct AdamW : schema::AdamW {
  double rate = 0, shrink = 0;

  std::optional<double> fused_decay() const { return wd; }
  void begin_step(const SolverStep& step) {
    rate = unbiased_rate(*this, step.t);
    shrink = step.schedule * step.decay;
  }

  template <class V> NBLA_INLINE void update(V& w, V g, V& mean, V& var) const {
    move_moments(*this, g, mean, var);
    w -= rate * mean / (sqrt(var) + eps) + shrink * w;
  }
};

struct AdaBound : schema::AdaBound {
  double rate = 0;
  RateBounds bounds;

  void begin_step(const SolverStep& step) {
    rate = unbiased_rate(*this, step.t);
    bounds = RateBounds::at(step, *this);
  }

  template <class V> NBLA_INLINE void update(V& w, V g, V& mean, V& var) const {
    move_moments(*this, g, mean, var);
    w -= clamp(rate / (sqrt(var) + eps), bounds.low, bounds.high) * mean;
  }
};

struct AMSGRAD : schema::AMSGRAD {
  double rate = 0;

  void begin_step(const SolverStep& step) { rate = bias_correction ? unbiased_rate(*this, step.t) : alpha; }

  template <class V> NBLA_INLINE void update(V& w, V g, V& m, V& v, V& v_hat) const {
    move_moments(*this, g, m, v);
    v_hat = at_least(v, v_hat);
    w -= rate * m / (sqrt(v_hat) + eps);
  }
};

struct AMSBound : schema::AMSBound {
  double rate = 0;
  RateBounds bounds;

  void begin_step(const SolverStep& step) {
    rate = bias_correction ? unbiased_rate(*this, step.t) : alpha;
    bounds = RateBounds::at(step, *this);
  }

  template <class V> NBLA_INLINE void update(V& w, V g, V& m, V& v, V& v_hat) const {
    move_moments(*this, g, m, v);
    v_hat = at_least(v, v_hat);
    w -= clamp(rate / (sqrt(v_hat) + eps), bounds.low, bounds.high) * m;
  }
};

struct Adamax : schema::Adamax {
  double rate = 0;

  void begin_step(const SolverStep& step) { rate = alpha / filled_share(beta1, step.t); }

  template <class V> NBLA_INLINE void update(V& w, V g, V& m, V& u) const {
    move_average(m, g, beta1);
    u = at_least(abs(g), beta2 * u);
    w -= rate * m / (u + eps);
  }
};

struct AdaBelief : schema::AdaBelief {
  double rate = 0, shrink = 0, unbias = 1;
  bool adaptive = true;

  int used_states() const { return amsgrad ? 3 : 2; }
  std::optional<double> fused_decay() const { return weight_decouple ? std::optional(wd) : std::nullopt; }

  void begin_step(const SolverStep& step) {
    const double share = filled_share(beta2, step.t);
    shrink = fixed_decay ? step.decay : alpha * step.decay;
    rate = alpha / filled_share(beta1, step.t);
    unbias = 1 / std::sqrt(share);
    if (!rectify) return;
    // How many samples the variance is worth, in the end and now. It is of no use until there are over 4.
    const double last = 2 / (1 - beta2) - 1, now = last - 2 * step.t * (1 - share) / share;
    adaptive = now > 4;
    rate =
        adaptive ? rate * std::sqrt((now - 4) * (now - 2) * last / ((last - 4) * (last - 2) * now)) : alpha;
  }

  template <class V> NBLA_INLINE void update(V& w, V g, V& mean, V& var, V& s_max) const {
    move_average(mean, g, beta1);
    move_average(var, (g - mean) * (g - mean), beta2);
    if (amsgrad) s_max = at_least(var, s_max) + eps;
    if (!amsgrad) var += eps;
    const V step = adaptive ? mean / (sqrt(amsgrad ? s_max : var) * unbias + eps) : mean;
    w -= rate * step + shrink * w;
  }
};

struct Lamb : schema::Lamb {
  double decay = 0, rate = 0, unbias_mean = 1, unbias_deviation = 1;

  std::optional<double> fused_decay() const { return 0; }
  void begin_step(const SolverStep& step) {
    decay = step.decay;
    if (!bias_correction) return;
    unbias_mean = 1 / filled_share(beta1, step.t);
    unbias_deviation = 1 / std::sqrt(filled_share(beta2, step.t));
  }

  // Moves the moments too. The first pass gives it copies.
  template <class V> NBLA_INLINE V direction(V w, V g, V& mean, V& var) const {
    move_moments(*this, g, mean, var);
    return unbias_mean * mean / (unbias_deviation * sqrt(var) + eps) + decay * w;
  }
  NBLA_INLINE void take_norms(double of_weights, double of_direction) {
    const double length = std::min(std::max(of_weights, gamma_l), gamma_u);
    rate = of_direction > eps ? eta * length / of_direction : eta;
  }

  template <class V> NBLA_INLINE void update(V& w, V g, V& mean, V& var) const {
    w -= rate * direction(w, g, mean, var);
  }
};

struct Lion : schema::Lion {
  double decay = 0;

  std::optional<double> fused_decay() const { return 0; }
  void begin_step(const SolverStep& step) { decay = step.decay; }

  template <class V> NBLA_INLINE void update(V& w, V g, V& m) const {
    V ahead = m;
    move_average(ahead, g, beta1);
    w -= lr * (select(ahead == 0, 0, step(ahead, -1, 1)) + decay * w);
    move_average(m, g, beta2);
  }
};

}  // namespace nbla::formulas
