// `Real`: the value type of formulas (formulas/formula.hpp) on the device. It is one float, with the same
// results for NaN, infinities and signed zeros as the CPU's `Vec`. A double that meets it becomes a float.
#pragma once

#include <cmath>

#include "core/macros.hpp"

// The interpreter of chains holds every formula, and is kept small. A compiled chain inlines everything.
#if defined(__CUDACC_RTC__)
#define NBLA_OUT_OF_LINE NBLA_INLINE
#elif defined(__CUDACC__)
#define NBLA_OUT_OF_LINE __host__ __device__ __noinline__ inline
#define NBLA_KEEP_LOOP _Pragma("unroll 1")
#else
#define NBLA_OUT_OF_LINE inline
#define NBLA_KEEP_LOOP
#endif

#if defined(__CUDACC__)
#define NBLA_DEVICE_INLINE __device__ __forceinline__
#else
#define NBLA_DEVICE_INLINE inline
#endif

// In a namespace of their own, the functions are found by their arguments and hide none of C's.
namespace nbla::cuda::real {

struct Truth {
  bool raw;

  NBLA_INLINE friend Truth operator&&(Truth a, Truth b) { return {a.raw && b.raw}; }
  NBLA_INLINE friend Truth operator||(Truth a, Truth b) { return {a.raw || b.raw}; }
  NBLA_INLINE friend Truth operator!(Truth a) { return {!a.raw}; }
};

struct Real {
  float raw;

  Real() = default;
  template <class T>
    requires requires(T number) { static_cast<float>(number); }
  NBLA_INLINE Real(T number) : raw(static_cast<float>(number)) {}

  NBLA_INLINE friend Real operator+(Real a, Real b) { return a.raw + b.raw; }
  NBLA_INLINE friend Real operator-(Real a, Real b) { return a.raw - b.raw; }
  NBLA_INLINE friend Real operator*(Real a, Real b) { return a.raw * b.raw; }
  NBLA_INLINE friend Real operator/(Real a, Real b) { return a.raw / b.raw; }
  NBLA_INLINE friend Real operator-(Real a) { return -a.raw; }
  NBLA_INLINE Real& operator+=(Real other) { return *this = *this + other; }
  NBLA_INLINE Real& operator-=(Real other) { return *this = *this - other; }
  NBLA_INLINE Real& operator*=(Real other) { return *this = *this * other; }

  NBLA_INLINE friend Truth operator<(Real a, Real b) { return {a.raw < b.raw}; }
  NBLA_INLINE friend Truth operator<=(Real a, Real b) { return {a.raw <= b.raw}; }
  NBLA_INLINE friend Truth operator>(Real a, Real b) { return {a.raw > b.raw}; }
  NBLA_INLINE friend Truth operator>=(Real a, Real b) { return {a.raw >= b.raw}; }
  NBLA_INLINE friend Truth operator==(Real a, Real b) { return {a.raw == b.raw}; }
  NBLA_INLINE friend Truth operator!=(Real a, Real b) { return {a.raw != b.raw}; }
};

NBLA_INLINE bool any(Truth truth) { return truth.raw; }
NBLA_INLINE Real select(Truth condition, Real a, Real b) { return condition.raw ? a.raw : b.raw; }
NBLA_INLINE Truth is_nan(Real x) { return x != x; }

// A NaN in x stays.
NBLA_INLINE Real at_least(Real x, Real low) { return select(low > x, low, x); }
NBLA_INLINE Real at_most(Real x, Real high) { return select(high < x, high, x); }

// NaN if either is.
NBLA_INLINE Real max(Real a, Real b) { return select(is_nan(b), b, at_least(a, b)); }
NBLA_INLINE Real min(Real a, Real b) { return select(is_nan(b), b, at_most(a, b)); }

NBLA_INLINE Real fma(Real a, Real b, Real c) { return ::fmaf(a.raw, b.raw, c.raw); }
NBLA_INLINE Real abs(Real x) { return ::fabsf(x.raw); }
NBLA_INLINE Real copysign(Real size, Real sign) { return ::copysignf(size.raw, sign.raw); }
NBLA_INLINE Real rint(Real x) { return ::rintf(x.raw); }
NBLA_INLINE Real floor(Real x) { return ::floorf(x.raw); }
NBLA_INLINE Real ceil(Real x) { return ::ceilf(x.raw); }
NBLA_INLINE Real sqrt(Real x) { return ::sqrtf(x.raw); }
NBLA_INLINE Real exp(Real x) { return ::expf(x.raw); }

NBLA_OUT_OF_LINE Real expm1(Real x) { return ::expm1f(x.raw); }
NBLA_OUT_OF_LINE Real log(Real x) { return ::logf(x.raw); }
NBLA_OUT_OF_LINE Real log1p(Real x) { return ::log1pf(x.raw); }
NBLA_OUT_OF_LINE Real pow(Real x, Real y) { return ::powf(x.raw, y.raw); }
NBLA_OUT_OF_LINE Real tanh(Real x) { return ::tanhf(x.raw); }
NBLA_OUT_OF_LINE Real erf(Real x) { return ::erff(x.raw); }
NBLA_OUT_OF_LINE Real sin(Real x) { return ::sinf(x.raw); }
NBLA_OUT_OF_LINE Real cos(Real x) { return ::cosf(x.raw); }
NBLA_OUT_OF_LINE Real atan2(Real y, Real x) { return ::atan2f(y.raw, x.raw); }

}  // namespace nbla::cuda::real

namespace nbla::cuda {
using real::Real;
}
