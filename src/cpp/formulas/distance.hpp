#pragma once

#include "formulas/building_blocks.hpp"
#include "schema/distance.hpp"

namespace nbla::formulas {

struct SquaredError : schema::SquaredError {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0 | Reads::x1};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return (x0 - x1) * (x0 - x1); }
  template <class V> NBLA_INLINE V grad0(V dy, V x0, V x1) const { return 2 * dy * (x0 - x1); }
  template <class V> NBLA_INLINE V grad1(V dy, V x0, V x1) const { return grad0(dy, x1, x0); }
};

// As in nnabla, a tie counts as x0 < x1.
struct AbsoluteError : schema::AbsoluteError {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0 | Reads::x1};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return abs(x0 - x1); }
  template <class V> NBLA_INLINE V grad0(V dy, V x0, V x1) const { return select(x0 > x1, dy, -dy); }
  template <class V> NBLA_INLINE V grad1(V dy, V x0, V x1) const { return select(x0 > x1, -dy, dy); }
};

struct HuberLoss : schema::HuberLoss {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0 | Reads::x1};
  template <class V> NBLA_INLINE V value(V x0, V x1) const {
    const V d = abs(x0 - x1);
    return select(d < delta, d * d, 2 * delta * (d - 0.5 * delta));
  }
  template <class V> NBLA_INLINE V grad0(V dy, V x0, V x1) const {
    return 2 * dy * clamp(x0 - x1, -delta, delta);
  }
  template <class V> NBLA_INLINE V grad1(V dy, V x0, V x1) const { return grad0(dy, x1, x0); }
};

struct EpsilonInsensitiveLoss : schema::EpsilonInsensitiveLoss {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0 | Reads::x1};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return at_least(abs(x0 - x1) - epsilon, 0); }
  template <class V> NBLA_INLINE V grad0(V dy, V x0, V x1) const {
    return select(abs(x0 - x1) > epsilon, select(x0 > x1, dy, -dy), 0);
  }
  template <class V> NBLA_INLINE V grad1(V dy, V x0, V x1) const { return grad0(dy, x1, x0); }
};

// nnabla truncates the target to an integer, which silently turns a smoothed label of 0.9 into 0. Here it
// counts as given.
struct SigmoidCrossEntropy : schema::SigmoidCrossEntropy {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0};
  template <class V> NBLA_INLINE V value(V x, V target) const {
    const V weight = select(x > 0, 1 - target, -target);
    return select(weight == 0, 0, weight * x) + softplus_excess(x);
  }
  template <class V> NBLA_INLINE V grad0(V dy, V x, V target) const {
    return dy * (logistic(x).value - target);
  }
  template <class V> NBLA_INLINE V grad1(V dy, V x) const { return -dy * x; }
};

// As in nnabla, a probability counts as at least the smallest normal float, which caps the loss at 87.3.
template <class V> NBLA_INLINE V log_of_probability(V p) { return log(at_least(p, FLT_MIN)); }

struct BinaryCrossEntropy : schema::BinaryCrossEntropy {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0};
  template <class V> NBLA_INLINE V value(V x, V target) const {
    return (target - 1) * log_of_probability(1 - x) - target * log_of_probability(x);
  }
  template <class V> NBLA_INLINE V grad0(V dy, V x, V target) const {
    return dy * (x - target) / at_least(x * (1 - x), FLT_MIN);
  }
  template <class V> NBLA_INLINE V grad1(V dy, V x) const {
    return dy * (log_of_probability(1 - x) - log_of_probability(x));
  }
};

struct BinaryError : schema::BinaryError {
  template <class V> NBLA_INLINE V value(V x, V target) const {
    return select(x >= 0.5, select(target >= 0.5, 0, 1), select(target >= 0.5, 1, 0));
  }
};

}  // namespace nbla::formulas
