#pragma once

#include <numbers>

#include "formulas/building_blocks.hpp"
#include "schema/math.hpp"

namespace nbla::formulas {

// As in nnabla, Sign, Round, Ceil and Floor pass the gradient straight through.
struct Sign : schema::Sign {
  static constexpr GradReads grad_reads{Reads::nothing};
  template <class V> NBLA_INLINE V value(V x) const { return select(x == 0, alpha, step(x, -1, 1)); }
  template <class V> NBLA_INLINE V grad(V dy) const { return dy; }
};

struct Round : schema::Round {
  static constexpr GradReads grad_reads{Reads::nothing};
  template <class V> NBLA_INLINE V value(V x) const {
    const V nearest = rint(x);
    return select(abs(x - nearest) == 0.5, x + copysign(0.5, x), nearest);
  }
  template <class V> NBLA_INLINE V grad(V dy) const { return dy; }
};

struct Ceil : schema::Ceil {
  static constexpr GradReads grad_reads{Reads::nothing};
  template <class V> NBLA_INLINE V value(V x) const { return ceil(x); }
  template <class V> NBLA_INLINE V grad(V dy) const { return dy; }
};

struct Floor : schema::Floor {
  static constexpr GradReads grad_reads{Reads::nothing};
  template <class V> NBLA_INLINE V value(V x) const { return floor(x); }
  template <class V> NBLA_INLINE V grad(V dy) const { return dy; }
};

struct Rint : schema::Rint {
  template <class V> NBLA_INLINE V value(V x) const { return rint(x); }
};

struct Abs : schema::Abs {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return abs(x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return negate_below_zero(dy, x); }
};

struct CopySign : schema::CopySign {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1};
  template <class V> NBLA_INLINE V value(V size, V sign) const { return copysign(size, sign); }
  template <class V> NBLA_INLINE V grad0(V dy, V size, V sign) const {
    return negate_below_zero(dy, size) * copysign(1, sign);
  }
};

struct Sqrt : schema::Sqrt {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return sqrt(x); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return 0.5 * dy / y; }
};

struct Exp : schema::Exp {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return exp(x); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return dy * y; }
};

struct Expm1 : schema::Expm1 {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return expm1(x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return dy * exp(x); }
};

struct Log : schema::Log {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return log(x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return dy / x; }
};

struct Log1p : schema::Log1p {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return log1p(x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return dy / (1 + x); }
};

struct Erf : schema::Erf {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return erf(x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    const V t = finite_part(x);
    return dy * (2 * std::numbers::inv_sqrtpi) * exp(-(t * t));
  }
};

struct Sin : schema::Sin {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return sin(x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return dy * cos(x); }
};

struct Cos : schema::Cos {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return cos(x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return -dy * sin(x); }
};

struct Tan : schema::Tan {
  static constexpr GradReads grad_reads{Reads::y};
  template <class V> NBLA_INLINE V value(V x) const { return sin(x) / cos(x); }
  template <class V> NBLA_INLINE V grad(V dy, V y) const { return dy * (1 + y * y); }
};

struct Sinc : schema::Sinc {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return select(x == 0, 1, sin(finite_part(x)) / x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    // (cos x - y) / x cancels near 0, where its Taylor series takes over.
    const auto is_small = abs(x) < 1;
    const V small = select(is_small, x, 0), large = select(is_small, 1, finite_part(x));
    const V s = small * small;
    const V series = -1.0 / 3 + s * (1.0 / 30 + s * (-1.0 / 840 + s * (1.0 / 45360 - s * (1.0 / 3991680))));
    return dy * select(is_small, small * series, (cos(large) - sin(large) / large) / large);
  }
};

// sqrt(1 - x^2), accurate near 1 and -1.
template <class V> NBLA_INLINE V other_leg(V x) { return sqrt((1 - x) * (1 + x)); }

struct ASin : schema::ASin {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return atan2(x, other_leg(x)); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return dy / other_leg(x); }
};

struct ACos : schema::ACos {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return atan2(other_leg(x), x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return -dy / other_leg(x); }
};

struct ATan : schema::ATan {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return atan2(x, 1); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const {
    const V t = finite_part(x);
    return dy / (1 + t * t);
  }
};

// a / (a^2 + b^2), and 0 at the origin. Both are scaled first, so that the squares stay in range.
template <class V> NBLA_INLINE V over_squared_norm(V a, V b) {
  const V larger = max(abs(a), abs(b)), scale = select(larger == 0, 1, larger);
  const V u = a / scale, v = b / scale;
  return u / (at_least(u * u + v * v, 0.5) * scale);
}

struct ATan2 : schema::ATan2 {
  static constexpr GradReads grad_reads{Reads::x0 | Reads::x1, Reads::x0 | Reads::x1};
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return atan2(x0, x1); }
  template <class V> NBLA_INLINE V grad0(V dy, V x0, V x1) const { return dy * over_squared_norm(x1, x0); }
  template <class V> NBLA_INLINE V grad1(V dy, V x0, V x1) const { return -dy * over_squared_norm(x0, x1); }
};

// e^x overflows a little before e^x / 2 does. From here on it is taken as the square of e^(x/2).
constexpr double near_exp_overflow = 88;

template <class V> NBLA_INLINE V hyperbolic_sine(V x) {
  const V a = negate_below_zero(x, x);
  const auto is_huge = a > near_exp_overflow;
  const V t = expm1(select(is_huge, 0.5 * a, a));
  return negate_below_zero(select(is_huge, 0.5 * t * t, 0.5 * (t + t / (t + 1))), x);
}

template <class V> NBLA_INLINE V hyperbolic_cosine(V x) {
  const V a = abs(x);
  const auto is_huge = a > near_exp_overflow;
  const V e = exp(select(is_huge, 0.5 * a, a));
  return select(is_huge, 0.5 * e * e, 0.5 * e + 0.5 / e);
}

struct Sinh : schema::Sinh {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return hyperbolic_sine(x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return dy * hyperbolic_cosine(x); }
};

struct Cosh : schema::Cosh {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return hyperbolic_cosine(x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return dy * hyperbolic_sine(x); }
};

// From here on, 1 is lost beside x: sqrt(x^2 + 1) is x, and asinh x and acosh x are log x + log 2.
constexpr double dwarfs_one = 1e9;

// sqrt(1 + x^2), without overflow.
template <class V> NBLA_INLINE V hypotenuse(V x) {
  const V bounded = clamp(x, -dwarfs_one, dwarfs_one);
  return select(abs(x) < dwarfs_one, sqrt(1 + bounded * bounded), abs(x));
}

// log(1 + x + addend), for an addend that tends to x. The sum itself may overflow.
template <class V> NBLA_INLINE V log1p_of_sum(V x, V addend) {
  const auto is_huge = x > dwarfs_one;
  return log1p(select(is_huge, x, x + addend)) + select(is_huge, std::numbers::ln2, 0);
}

struct ASinh : schema::ASinh {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const {
    return copysign(log1p_of_sum(abs(x), x * x / (1 + hypotenuse(x))), x);
  }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return dy / hypotenuse(x); }
};

struct ACosh : schema::ACosh {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return log1p_of_sum(x - 1, sqrt(x - 1) * sqrt(x + 1)); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return dy / (sqrt(x - 1) * sqrt(x + 1)); }
};

struct ATanh : schema::ATanh {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const {
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x);
  }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return dy / ((1 - x) * (1 + x)); }
};

}  // namespace nbla::formulas
