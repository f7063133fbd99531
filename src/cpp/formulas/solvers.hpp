// An update rule derives from its generated arguments and has
//
//   template <class V> void update(V& w, V g, V& state...) const   // the states in the schema's order
//
// and, if it depends on the step number t = 1, 2, ..., `void begin_step(double t)`.
#pragma once

#include <cmath>

#include "formulas/formula.hpp"
#include "schema/solvers.hpp"

namespace nbla::formulas {

template <class V> NBLA_INLINE void move_average(V& average, V sample, double decay) {
  average = decay * average + (1 - decay) * sample;
}

struct Sgd : schema::Sgd {
  template <class V> NBLA_INLINE void update(V& w, V g) const { w -= lr * g; }
};

struct Momentum : schema::Momentum {
  template <class V> NBLA_INLINE void update(V& w, V g, V& m) const {
    m = momentum * m + lr * g;
    w -= m;
  }
};

struct Adam : schema::Adam {
  double rate = 0;

  void begin_step(double t) { rate = alpha * std::sqrt(1 - std::pow(beta2, t)) / (1 - std::pow(beta1, t)); }

  template <class V> NBLA_INLINE void update(V& w, V g, V& mean, V& var) const {
    move_average(mean, g, beta1);
    move_average(var, g * g, beta2);
    w -= rate * mean / (sqrt(var) + eps);
  }
};

}  // namespace nbla::formulas
