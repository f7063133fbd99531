#pragma once

#include <cmath>

#include "formulas/formula.hpp"
#include "schema/arithmetic.hpp"

namespace nbla::formulas {

struct Add2 : schema::Add2 {
  static constexpr GradReads grad_reads{Reads::nothing, Reads::nothing};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return x0 + x1; }
  template <class V> NBLA_INLINE V grad0(V dy) const { return dy; }
  template <class V> NBLA_INLINE V grad1(V dy) const { return dy; }
};

struct BcAdd2 : schema::BcAdd2 {
  static constexpr GradReads grad_reads{Reads::nothing, Reads::nothing};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return x0 + x1; }
  template <class V> NBLA_INLINE V grad0(V dy) const { return dy; }
  template <class V> NBLA_INLINE V grad1(V dy) const { return dy; }
};

struct Sub2 : schema::Sub2 {
  static constexpr GradReads grad_reads{Reads::nothing, Reads::nothing};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return x0 - x1; }
  template <class V> NBLA_INLINE V grad0(V dy) const { return dy; }
  template <class V> NBLA_INLINE V grad1(V dy) const { return -dy; }
};

struct Mul2 : schema::Mul2 {
  static constexpr GradReads grad_reads{Reads::x1, Reads::x0};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return x0 * x1; }
  template <class V> NBLA_INLINE V grad0(V dy, V x1) const { return dy * x1; }
  template <class V> NBLA_INLINE V grad1(V dy, V x0) const { return dy * x0; }
};

struct Div2 : schema::Div2 {
  static constexpr GradReads grad_reads{Reads::x1, Reads::x1 | Reads::y};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return x0 / x1; }
  template <class V> NBLA_INLINE V grad0(V dy, V x1) const { return dy / x1; }
  template <class V> NBLA_INLINE V grad1(V dy, V x1, V y) const { return -(dy * y) / x1; }
};

// x^0 and 0^y are flat, so at a base of 0 the gradients use a base of 1 rather than multiply 0 by infinity.
struct Pow2 : schema::Pow2 {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0 | Reads::y};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return pow(x0, x1); }
  template <class V> NBLA_INLINE V grad0(V dy, V x0, V x1) const {
    return dy * x1 * pow(select(x0 == 0 && x1 == 0, 1, x0), x1 - 1);
  }
  template <class V> NBLA_INLINE V grad1(V dy, V x0, V y) const {
    return dy * y * log(select(x0 == 0, 1, x0));
  }
};

struct AddScalar : schema::AddScalar {
  static constexpr GradReads grad_reads{Reads::nothing};
  template <class V> NBLA_INLINE V value(V x) const { return x + val; }
  template <class V> NBLA_INLINE V grad(V dy) const { return dy; }
};

// x / n is stored as a product with 1 / n, but in float32 21 (1 / 7) is not 3. Gives the whole number n to
// divide by, or 0 if there is none, or if the factor is near enough to give every whole quotient.
inline float divisor_in_place_of(double factor) {
  const double n = std::rint(1 / factor);
  if (!(std::abs(n) <= 0x1p24) || n == 0 || 1 / n != factor) return 0;
  return std::abs(n * static_cast<float>(factor) - 1) > 0x1p-25 ? static_cast<float>(n) : 0;
}

struct MulScalar : schema::MulScalar {
  float divisor = divisor_in_place_of(val);

  static constexpr GradReads grad_reads{Reads::nothing};
  template <class V> NBLA_INLINE V value(V x) const { return divisor != 0 ? x / divisor : x * val; }
  template <class V> NBLA_INLINE V grad(V dy) const { return dy * val; }
};

// x^exponent, with shortcuts for the common exponents and for those of their derivatives.
template <class V> NBLA_INLINE V fixed_power(V x, double exponent) {
  if (exponent == 2) return x * x;
  if (exponent == 1) return x;
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return 1 / sqrt(x + 0);  // the sum turns -0 into 0
  if (exponent == -1) return 1 / x;
  if (exponent == -1.5) return 1 / (x * sqrt(x));
  if (exponent == -2) return (1 / x) * (1 / x);
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return (x * x) * (x * x);
  return pow(x, exponent);
}

struct PowScalar : schema::PowScalar {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return val == 0 ? V(1) : fixed_power(x, val); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    if (val == 0 || val == 1) return dy * val;
    return dy * val * fixed_power(x, val - 1);
  }
};

struct RSubScalar : schema::RSubScalar {
  static constexpr GradReads grad_reads{Reads::nothing};
  template <class V> NBLA_INLINE V value(V x) const { return val - x; }
  template <class V> NBLA_INLINE V grad(V dy) const { return -dy; }
};

struct RDivScalar : schema::RDivScalar {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return val / x; }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    const V reciprocal = 1 / x;
    return dy * (-val * reciprocal) * reciprocal;
  }
};

struct RPowScalar : schema::RPowScalar {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return pow(val, x); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return dy * y * (val == 0 ? 0.0 : std::log(val)); }
};

struct Minimum2 : schema::Minimum2 {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0 | Reads::x1};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return min(x0, x1); }
  template <class V> NBLA_INLINE V grad0(V dy, V x0, V x1) const { return select(x0 < x1, dy, 0); }
  template <class V> NBLA_INLINE V grad1(V dy, V x0, V x1) const { return select(x0 < x1, 0, dy); }
};

struct Maximum2 : schema::Maximum2 {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0 | Reads::x1};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return max(x0, x1); }
  template <class V> NBLA_INLINE V grad0(V dy, V x0, V x1) const { return select(x0 > x1, dy, 0); }
  template <class V> NBLA_INLINE V grad1(V dy, V x0, V x1) const { return select(x0 > x1, 0, dy); }
};

struct MinimumScalar : schema::MinimumScalar {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return min(x, val); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return select(y < val, dy, 0); }
};

struct MaximumScalar : schema::MaximumScalar {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return max(x, val); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return select(y > val, dy, 0); }
};

}  // namespace nbla::formulas
