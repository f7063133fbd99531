// Elementary functions of a `Vec`, good to a few ulp and with C's results for NaN, infinities and signed
// zeros. Subnormal numbers count as zero, so any result may also be off by up to 2^-125. The polynomials are
// minimax fits; each comment gives the relative error that the fit adds to the result.
#pragma once

#include <cfloat>
#include <numbers>

#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

namespace math_detail {

constexpr float infinity = __builtin_inff(), not_a_number = __builtin_nanf("");

// ln 2 in two parts. The first has 15 bits, so that its product with any exponent is exact.
constexpr float ln2_high = 0x1.62e4p-1f, ln2_low = 1.4286068e-6f;

// Twice as wide as a register, so only ever passed by reference.
using Doubles = double __attribute__((vector_size(8 * lanes)));

// c0 + c1 x + c2 x^2 + ...
template <class... Higher>
NBLA_INLINE Vec polynomial(Vec x, float c0, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return c0;
  } else {
    return fma(polynomial(x, higher...), x, c0);
  }
}

NBLA_INLINE Mask has_sign_bit(Vec x) { return is_nonzero(to_bits(x) & INT32_MIN); }

// A number split into a power of two and the rest.
struct Reduced {
  Vec exponent, rest;
};

// x = exponent ln 2 + rest, with |rest| <= ln 2 / 2, for |x| < 256.
NBLA_INLINE Reduced reduce_by_ln2(Vec x) {
  constexpr float rounder = 0x1.8p23f;  // adding it drops the fraction
  const Vec n = fma(x, std::numbers::log2e, rounder) - rounder;
  return {n, fma(n, -ln2_low, fma(n, -ln2_high, x))};
}

// x = 2^exponent rest, with sqrt(1/2) <= rest < sqrt(2), for positive normal x.
NBLA_INLINE Reduced reduce_around_one(Vec x) {
  constexpr int32_t bits_of_sqrt_half = 0x3f3504f3;
  const Ints exponent = Ints(Bits(to_bits(x)) - bits_of_sqrt_half) >> 23;
  return {to_floats(exponent), Floats(Bits(to_bits(x)) - (Bits(exponent) << 23))};
}

// log(2^exponent (1 + f)), for 1 + f as reduce_around_one leaves it. Fit: 3e-8.
NBLA_INLINE Vec log_of_reduced(Vec exponent, Vec f) {
  const Vec p = polynomial(f, -0.4999999f, 0.33333948f, -0.25001782f, 0.19962151f, -0.1657011f, 0.14916928f,
                           -0.1430934f, 0.087393865f);
  return fma(exponent, std::numbers::ln2, fma(f * f, p, f));
}

// `usual`, but log x where x is not a positive normal number.
NBLA_INLINE Vec with_limits_of_log(Vec x, Vec usual) {
  const Vec below = select(x <= -FLT_MIN, not_a_number, -infinity);
  return select(x < FLT_MIN, below, select(x < infinity, usual, x));
}

// e^r - 1, for |r| <= ln 2 / 2. Fit: 1.4e-8.
NBLA_INLINE Vec expm1_of_reduced(Vec r) {
  return fma(r * r, polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.001387065f), r);
}

// sin(x + phase pi), for a phase of 0 or 1/2. `exact` serves the lanes that are too large to reduce here.
template <class Exact>
NBLA_INLINE Vec shifted_sin(Vec x, double phase, Exact exact) {
  // The first part of pi has 28 bits, so that its product with up to 2^24 half turns is exact.
  constexpr double pi_high = 0x1.921fb54p1, pi_low = 1.984187159361081e-9, rounder = 0x1.8p52;
  const Mask huge = abs(x) > 0x1p24f;
  const Doubles wide = __builtin_convertvector(x.raw, Doubles);
  const Doubles half_turns = (wide * std::numbers::inv_pi + phase + rounder) - rounder;
  const Doubles multiple = half_turns - phase;
  const Vec r = __builtin_convertvector(wide - multiple * pi_high - multiple * pi_low, Floats);

  const Vec r2 = r * r;  // |r| <= pi / 2. Fit: 5e-10.
  const Vec p = polynomial(r2, -0.16666667f, 0.0083333505f, -0.00019843093f, 2.762705e-6f, -2.5502596e-8f);
  const Vec sin_r = copysign(at_most(abs(fma(r * r2, p, r)), 1), r);
  const Bits sign = Bits(__builtin_convertvector(half_turns, Ints)) << 31;
  Vec result = from_bits(to_bits(sin_r) ^ Ints(sign));
  if (__builtin_expect(any(huge), false)) {
    Floats slow{};
    for (int i = 0; i < lanes; ++i) slow[i] = exact(x.raw[i]);
    result = select(huge, slow, result);
  }
  return result;
}

// x^y for x >= 0, except where the logarithm of the result is 0 times infinity. It works in double precision,
// since y magnifies the error of log x, and so that a result which a float can hold comes out exact.
NBLA_INLINE Vec power_of_nonnegative(Vec x, Vec y) {
  const auto [exponent, rest] = reduce_around_one(x);
  const Doubles m = __builtin_convertvector(rest.raw, Doubles);
  const Doubles s = (m - 1) / (m + 1), s2 = s * s;
  Doubles log2_m = 0.34073400731879383 * s2 + 0.4116725284543803;  // 2 atanh(s) / ln 2. Fit: 4e-12.
  log2_m = (((log2_m * s2 + 0.5770835876742432) * s2 + 0.9617966733318986) * s2 + 2.885390081790081) * s;
  const Doubles log2_x = __builtin_convertvector(with_limits_of_log(x, exponent).raw, Doubles) + log2_m;
  const Doubles z = __builtin_convertvector(y.raw, Doubles) * log2_x;

  const Vec n = rint(__builtin_convertvector(z, Floats));
  const Doubles r = z - __builtin_convertvector(n.raw, Doubles);
  Doubles p = (1.5196158226092794e-5 * r + 0.00015466781684870458) * r + 0.001333393526950736;
  p = ((p * r + 0.009618038059150765) * r + 0.05550410365475803) * r + 0.24022651067006076;
  p = (p * r + 0.6931471807047456) * r + 1;  // 2^r. Fit: 5e-11.
  return select(n > 128, infinity, select(n < -126, 0, ldexp(__builtin_convertvector(p, Floats), n)));
}

}  // namespace math_detail

NBLA_INLINE Vec floor(Vec x) {
  const Vec nearest = rint(x);
  return select(nearest > x, nearest - 1, nearest);
}

NBLA_INLINE Vec ceil(Vec x) { return -floor(-x); }

NBLA_INLINE Vec exp(Vec x) {
  using namespace math_detail;
  const auto [n, r] = reduce_by_ln2(at_most(at_least(x, -105), 89));
  // Fit: 9e-8.
  return ldexp(polynomial(r, 1.0f, 0.9999997f, 0.49999148f, 0.1666765f, 0.041898157f, 0.008289486f), n);
}

NBLA_INLINE Vec expm1(Vec x) {
  using namespace math_detail;
  const auto [n, r] = reduce_by_ln2(at_most(at_least(x, -20), 89));
  // 2^n (e^r - 1) + 2^n - 1, halved while it is summed because 2^n alone may overflow.
  const Vec half_scale = ldexp(0.5f, n);
  return copysign(2 * fma(half_scale, expm1_of_reduced(r), half_scale - 0.5f), x);
}

NBLA_INLINE Vec log(Vec x) {
  using namespace math_detail;
  const auto [exponent, rest] = reduce_around_one(x);
  return with_limits_of_log(x, log_of_reduced(exponent, rest - 1));
}

NBLA_INLINE Vec log1p(Vec x) {
  using namespace math_detail;
  const Vec sum = 1 + x, lost = x - (sum - 1);
  const auto [exponent, rest] = reduce_around_one(sum);
  const Vec f = (rest - 1) + ldexp(lost, -exponent);
  return copysign(with_limits_of_log(sum, log_of_reduced(exponent, f)), x);
}

NBLA_INLINE Vec tanh(Vec x) {
  using namespace math_detail;
  const auto [n, r] = reduce_by_ln2(2 * at_most(abs(x), 10));
  const Vec scale = ldexp(1, n);
  const Vec t = fma(scale, expm1_of_reduced(r), scale - 1);  // e^(2|x|) - 1
  return copysign(t / (t + 2), x);
}

NBLA_INLINE Vec erf(Vec x) {
  using namespace math_detail;
  const Vec a = at_most(abs(x), 4);
  // erf(a) / a - 1 below 1 (fit: 1e-9), and log(1 - erf(a)) above (fit: 1e-8).
  const Vec below = polynomial(a * a, 0.12837917f, -0.37612626f, 0.11283579f, -0.026853347f, 0.005187162f,
                               -0.0007997853f, 7.806903e-5f);
  const Vec above = polynomial(a - 1, -1.8496056f, -2.6389627f, -0.8431736f, -0.04125197f, 0.009426983f,
                               -0.0014565231f, 8.235605e-5f);
  return copysign(select(a < 1, fma(a, below, a), 1 - exp(above)), x);
}

NBLA_INLINE Vec sin(Vec x) {
  return math_detail::shifted_sin(x, 0.0, [](float angle) { return __builtin_sinf(angle); });
}

NBLA_INLINE Vec cos(Vec x) {
  return math_detail::shifted_sin(x, 0.5, [](float angle) { return __builtin_cosf(angle); });
}

NBLA_INLINE Vec atan2(Vec y, Vec x) {
  using namespace math_detail;
  const Mask steep = abs(y) > abs(x);
  const Vec small = select(steep, abs(x), abs(y)), large = select(steep, abs(y), abs(x));
  const Vec t = select(small == large, select(large == 0, 0, 1), small / large);
  const Vec t2 = t * t;  // t <= 1. Fit: 2e-8.
  const Vec p = polynomial(t2, -0.33333153f, 0.19993769f, -0.14211024f, 0.10665893f, -0.075519934f,
                           0.043209426f, -0.01636652f, 0.0029203598f);
  Vec angle = fma(t * t2, p, t);
  angle = select(steep, std::numbers::pi / 2 - angle, angle);
  angle = select(has_sign_bit(x), std::numbers::pi - angle, angle);
  return copysign(angle, y);
}

NBLA_INLINE Vec pow(Vec x, Vec y) {
  using namespace math_detail;
  const Vec size = select(y == 0 || abs(x) == 1, 1, power_of_nonnegative(abs(x), y));
  const Mask whole = rint(y) == y, odd = whole && rint(0.5f * y) != 0.5f * y;
  const Mask undefined = x < 0 && x > -infinity && !whole;
  return select(undefined, not_a_number, select(odd, copysign(size, x), size));
}

}  // namespace nbla::kernels::NBLA_ISA
