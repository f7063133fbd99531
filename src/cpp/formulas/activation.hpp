#pragma once

#include <numbers>

#include "formulas/building_blocks.hpp"
#include "schema/activation.hpp"

namespace nbla::formulas {

struct ReLU : schema::ReLU {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return at_least(x, 0); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return select(y > 0, dy, 0); }
};

struct ReLU6 : schema::ReLU6 {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return clamp(x, 0, 6); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return select(y > 0 && y < 6, dy, 0); }
};

// With a negative alpha, y does not tell the two sides apart.
struct LeakyReLU : schema::LeakyReLU {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return select(x > 0, x, alpha * x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return select(x > 0, dy, alpha * dy); }
};

struct ELU : schema::ELU {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return select(x >= 0, x, alpha * expm1(x)); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    return select(x >= 0, dy, dy * alpha * exp(at_most(x, 1)));
  }
};

// At 0, nnabla takes the slope of the left side here, and of the right side in ELU.
struct SELU : schema::SELU {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const {
    return select(x > 0, scale * x, scale * alpha * expm1(x));
  }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    return dy * select(x > 0, scale, scale * alpha * exp(at_most(x, 1)));
  }
};

struct Sigmoid : schema::Sigmoid {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return 1 / (1 + exp(-x)); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return dy * y * (1 - y); }
};

struct Tanh : schema::Tanh {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return tanh(x); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return dy * (1 - y * y); }
};

struct TanhShrink : schema::TanhShrink {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return x - tanh(x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    const V t = tanh(x);
    return dy * t * t;
  }
};

// Beyond this |x|, the gate of Swish, GELU or Mish is exactly 0 or 1. Clamping x there keeps infinity times 0
// out of their formulas.
constexpr double gate_saturation = 128;

struct Swish : schema::Swish {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return at_least(x, -gate_saturation) / (1 + exp(-x)); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    const V t = clamp(x, -gate_saturation, gate_saturation);
    const Logistic<V> gate = logistic(t);
    return dy * (gate.value + t * gate.slope);
  }
};

// (1 + tanh u) / 2 = sigmoid(2 u), so y = x sigmoid(linear x + cubic x^3).
struct GELU : schema::GELU {
  static constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double cubic = 0.044715 * linear;
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const {
    return at_least(x, -gate_saturation) / (1 + exp(x * (-linear - cubic * (x * x))));
  }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    const V t = clamp(x, -gate_saturation, gate_saturation), square = t * t;
    const Logistic<V> gate = logistic(t * (linear + cubic * square));
    return dy * (gate.value + t * gate.slope * (linear + 3 * cubic * square));
  }
};

// tanh(log(1 + e)) = n / (n + 2), with n = e (e + 2).
struct Mish : schema::Mish {
  static constexpr double fully_open = 20;  // the gate rounds to 1, and n is still far from overflow
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const {
    const V e = exp(at_most(x, fully_open)), n = e * (e + 2);
    return at_least(x, -gate_saturation) * (n / (n + 2));
  }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    const V t = clamp(x, -gate_saturation, fully_open);
    const V e = exp(t), n = e * (e + 2), r = 1 / (n + 2);
    return dy * (n * r + 4 * t * (e * r) * ((e + 1) * r));
  }
};

// The slope is sigmoid(beta x) = 1 - e^(-beta y).
struct SoftPlus : schema::SoftPlus {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const {
    return select(beta * x > 0, x, 0) + softplus_excess(beta * x) * (1 / beta);
  }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return -dy * expm1(-beta * y); }
};

// The slope is 1 - sigmoid(x) = 1 - e^y.
struct LogSigmoid : schema::LogSigmoid {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return at_most(x, 0) - softplus_excess(x); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return -dy * expm1(y); }
};

struct SoftSign : schema::SoftSign {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const {
    const V t = finite_part(x);
    return t / (1 + abs(t));
  }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    const V r = 1 / (1 + abs(x));
    return dy * r * r;
  }
};

struct HardSigmoid : schema::HardSigmoid {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return clamp(0.2 * x + 0.5, 0, 1); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return select(abs(x) <= 2.5, 0.2 * dy, 0); }
};

struct HardTanh : schema::HardTanh {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return clamp(x, -1, 1); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return select(abs(x) <= 1, dy, 0); }
};

struct BinarySigmoid : schema::BinarySigmoid {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return step(x, 0, 1); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return select(abs(x) < 1, 0.5 * dy, 0); }
};

struct BinaryTanh : schema::BinaryTanh {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return step(x, -1, 1); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return select(abs(x) < 1, dy, 0); }
};

}  // namespace nbla::formulas
