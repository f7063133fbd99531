// `Vec`: as many floats as one register of the instruction set being compiled holds.
// This is the only file that names intrinsics; all that it does not special-case is GCC's vector extension.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "kernels/dispatch.hpp"

#if defined(__x86_64__)
// GCC 12 warns about the deliberately undefined operands inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <arm_neon.h>
#endif

namespace nbla::kernels::NBLA_ISA {

#if defined(__AVX512F__)
constexpr int lanes = 16, vector_registers = 32;
#elif defined(__AVX2__)
constexpr int lanes = 8, vector_registers = 16;
#elif defined(__x86_64__)
constexpr int lanes = 4, vector_registers = 16;
#else
constexpr int lanes = 4, vector_registers = 32;
#endif

// Raw registers. They have the arithmetic, shift and bitwise operators.
using Floats = float __attribute__((vector_size(4 * lanes)));
using Ints = int32_t __attribute__((vector_size(4 * lanes)));
using Bits = uint32_t __attribute__((vector_size(4 * lanes)));

// 0, 1, 2, ...
NBLA_INLINE Ints lane_numbers() {
  return []<int... i>(std::integer_sequence<int, i...>) {
    return Ints{i...};
  }(std::make_integer_sequence<int, lanes>());
}

// A truth value for each lane.
struct Mask {
#if defined(__AVX512F__)
  using Raw = __mmask16;
#else
  using Raw = Ints;
#endif
  Raw raw;

  NBLA_INLINE friend Mask operator&&(Mask a, Mask b) { return {static_cast<Raw>(a.raw & b.raw)}; }
  NBLA_INLINE friend Mask operator||(Mask a, Mask b) { return {static_cast<Raw>(a.raw | b.raw)}; }
  NBLA_INLINE friend Mask operator!=(Mask a, Mask b) { return {static_cast<Raw>(a.raw ^ b.raw)}; }
  NBLA_INLINE friend Mask operator!(Mask a) { return {static_cast<Raw>(~a.raw)}; }
};

// True in the first `count` lanes, for 0 <= count <= lanes.
NBLA_INLINE Mask first_lanes(int64_t count) {
#if defined(__AVX512F__)
  return {static_cast<__mmask16>((1u << count) - 1)};
#else
  return {lane_numbers() < static_cast<int32_t>(count)};
#endif
}

NBLA_INLINE Mask is_nonzero(Ints a) {
#if defined(__AVX512F__)
  return {_mm512_test_epi32_mask(__m512i(a), __m512i(a))};
#else
  return {a != 0};
#endif
}

NBLA_INLINE bool any(Mask mask) {
#if defined(__AVX512F__)
  return mask.raw != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(mask.raw)) != 0;
#elif defined(__x86_64__)
  return _mm_movemask_ps(__m128(mask.raw)) != 0;
#else
  return vmaxvq_u32(uint32x4_t(mask.raw)) != 0;
#endif
}

#if defined(__AVX512F__)
#define NBLA_COMPARISON(symbol, predicate)                \
  NBLA_INLINE friend Mask operator symbol(Vec a, Vec b) { \
    return {_mm512_cmp_ps_mask(a.raw, b.raw, predicate)}; \
  }
#else
#define NBLA_COMPARISON(symbol, predicate) \
  NBLA_INLINE friend Mask operator symbol(Vec a, Vec b) { return {a.raw symbol b.raw}; }
#endif

struct Vec {
  Floats raw;

  Vec() = default;
  NBLA_INLINE Vec(Floats floats) : raw(floats) {}
  // x - 0 is x for every x, -0 included, so this compiles to a bare broadcast.
  template <class T>
    requires std::is_arithmetic_v<T>
  NBLA_INLINE Vec(T number) : raw(static_cast<float>(number) - Floats{}) {}

  NBLA_INLINE static Vec load(const float* from) { return Floats(*reinterpret_cast<const Unaligned*>(from)); }
  NBLA_INLINE void store(float* to) const { *reinterpret_cast<Unaligned*>(to) = raw; }

  // The first `count` lanes only, for 0 <= count <= lanes. The others load as zero and touch no memory.
  NBLA_INLINE static Vec load(const float* from, int64_t count) {
#if defined(__AVX512F__)
    if (__builtin_constant_p(count) && count == lanes) return load(from);
    return Floats(_mm512_maskz_loadu_ps(first_lanes(count).raw, from));
#elif defined(__AVX2__)
    if (count == lanes) return load(from);
    return Floats(_mm256_maskload_ps(from, __m256i(first_lanes(count).raw)));
#else
    if (count == lanes) return load(from);
    return Floats{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
  }
  NBLA_INLINE void store(float* to, int64_t count) const {
#if defined(__AVX512F__)
    if (__builtin_constant_p(count) && count == lanes) return store(to);
    _mm512_mask_storeu_ps(to, first_lanes(count).raw, raw);
#else
    if (count == lanes) return store(to);
#if defined(__AVX2__)
    _mm256_maskstore_ps(to, __m256i(first_lanes(count).raw), raw);
#else
    for (int i = 0; i < lanes - 1; ++i) {
      if (i < count) to[i] = raw[i];
    }
#endif
#endif
  }

  NBLA_INLINE friend Vec operator+(Vec a, Vec b) { return a.raw + b.raw; }
  NBLA_INLINE friend Vec operator-(Vec a, Vec b) { return a.raw - b.raw; }
  NBLA_INLINE friend Vec operator*(Vec a, Vec b) { return a.raw * b.raw; }
  NBLA_INLINE friend Vec operator/(Vec a, Vec b) { return a.raw / b.raw; }
  NBLA_INLINE friend Vec operator-(Vec a) { return -a.raw; }
  NBLA_INLINE Vec& operator+=(Vec other) { return *this = *this + other; }
  NBLA_INLINE Vec& operator-=(Vec other) { return *this = *this - other; }
  NBLA_INLINE Vec& operator*=(Vec other) { return *this = *this * other; }

  NBLA_COMPARISON(<, _CMP_LT_OQ)
  NBLA_COMPARISON(<=, _CMP_LE_OQ)
  NBLA_COMPARISON(>, _CMP_GT_OQ)
  NBLA_COMPARISON(>=, _CMP_GE_OQ)
  NBLA_COMPARISON(==, _CMP_EQ_OQ)
  NBLA_COMPARISON(!=, _CMP_NEQ_UQ)

 private:
  // The alignment of a typedef can be lowered; Clang ignores the same on an alias.
  typedef float Unaligned __attribute__((vector_size(4 * lanes), aligned(4), may_alias));
};

#undef NBLA_COMPARISON

NBLA_INLINE Ints to_bits(Vec a) { return Ints(a.raw); }
NBLA_INLINE Vec from_bits(Ints bits) { return Floats(bits); }
NBLA_INLINE Ints truncate_to_ints(Vec a) { return __builtin_convertvector(a.raw, Ints); }
NBLA_INLINE Vec to_floats(Ints a) { return __builtin_convertvector(a, Floats); }

NBLA_INLINE Vec select(Mask condition, Vec a, Vec b) {
#if defined(__AVX512F__)
  return Floats(_mm512_mask_blend_ps(condition.raw, b.raw, a.raw));
#elif defined(__AVX2__)
  return Floats(_mm256_blendv_ps(b.raw, a.raw, __m256(condition.raw)));
#else
  return from_bits((condition.raw & to_bits(a)) | (~condition.raw & to_bits(b)));
#endif
}

// a b + c, in one rounding where the instruction set can (not on SSE2).
NBLA_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return Floats(_mm512_fmadd_ps(a.raw, b.raw, c.raw));
#elif defined(__AVX2__)
  return Floats(_mm256_fmadd_ps(a.raw, b.raw, c.raw));
#elif defined(__x86_64__)
  return a * b + c;
#else
  return Floats(vfmaq_f32(c.raw, a.raw, b.raw));
#endif
}

NBLA_INLINE Vec sqrt(Vec a) {
#if defined(__AVX512F__)
  return Floats(_mm512_sqrt_ps(a.raw));
#elif defined(__AVX2__)
  return Floats(_mm256_sqrt_ps(a.raw));
#elif defined(__x86_64__)
  return Floats(_mm_sqrt_ps(a.raw));
#else
  return Floats(vsqrtq_f32(a.raw));
#endif
}

// x raised to `low`, or lowered to `high`, in one instruction. A NaN in x stays.
NBLA_INLINE Vec at_least(Vec x, Vec low) {
#if defined(__AVX512F__)
  return Floats(_mm512_max_ps(low.raw, x.raw));
#elif defined(__AVX2__)
  return Floats(_mm256_max_ps(low.raw, x.raw));
#elif defined(__x86_64__)
  return Floats(_mm_max_ps(low.raw, x.raw));
#else
  return Floats(vmaxq_f32(low.raw, x.raw));
#endif
}
NBLA_INLINE Vec at_most(Vec x, Vec high) {
#if defined(__AVX512F__)
  return Floats(_mm512_min_ps(high.raw, x.raw));
#elif defined(__AVX2__)
  return Floats(_mm256_min_ps(high.raw, x.raw));
#elif defined(__x86_64__)
  return Floats(_mm_min_ps(high.raw, x.raw));
#else
  return Floats(vminq_f32(high.raw, x.raw));
#endif
}

NBLA_INLINE Mask is_nan(Vec a) { return a != a; }
NBLA_INLINE Vec abs(Vec a) { return from_bits(to_bits(a) & INT32_MAX); }
NBLA_INLINE Vec copysign(Vec size, Vec sign) {
  return from_bits(to_bits(abs(size)) | (to_bits(sign) & INT32_MIN));
}

// NaN if either is.
NBLA_INLINE Vec max(Vec a, Vec b) { return select(is_nan(b), b, at_least(a, b)); }
NBLA_INLINE Vec min(Vec a, Vec b) { return select(is_nan(b), b, at_most(a, b)); }

// To the nearest whole number, halves to even.
NBLA_INLINE Vec rint(Vec a) {
#if defined(__AVX512F__)
  return Floats(_mm512_roundscale_ps(a.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(__AVX2__)
  return Floats(_mm256_round_ps(a.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(__x86_64__)
  constexpr float whole = 0x1p23f;  // from here on, floats have no fraction
  return select(abs(a) < whole, copysign((abs(a) + whole) - whole, a), a);
#else
  return Floats(vrndnq_f32(a.raw));
#endif
}

// a 2^n, for whole n <= 128 and |a| < 2^127. Where n < -125 the result may be zero.
NBLA_INLINE Vec ldexp(Vec a, Vec n) {
#if defined(__AVX512F__)
  return Floats(_mm512_scalef_ps(a.raw, n.raw));
#else
  // Adding 2^23 + 126 leaves the exponent field of 2^(n - 1) in the lowest bits.
  return (a + a) * Floats(Bits(to_bits(at_least(n, -126) + (0x1p23f + 126))) << 23);
#endif
}

// Lane i of the result is lane from[i] of a, counted modulo `lanes`.
NBLA_INLINE Vec permute(Vec a, Ints from) {
#if defined(__AVX512F__)
  return Floats(_mm512_permutexvar_ps(__m512i(from), a.raw));
#elif defined(__AVX2__)
  return Floats(_mm256_permutevar8x32_ps(a.raw, __m256i(from)));
#else
  return Floats{a.raw[from[0] & 3], a.raw[from[1] & 3], a.raw[from[2] & 3], a.raw[from[3] & 3]};
#endif
}

// Folds the lanes with `combine`, pairwise in a fixed order.
template <int distance = lanes / 2, class Combine>
NBLA_INLINE float fold_lanes(Vec a, Combine combine) {
  if constexpr (distance == 0) {
    return a.raw[0];
  } else {
    const Vec partner = [&]<int... i>(std::integer_sequence<int, i...>) {
      return __builtin_shufflevector(a.raw, a.raw, (i ^ distance)...);
    }(std::make_integer_sequence<int, lanes>());
    return fold_lanes<distance / 2>(combine(a, partner), combine);
  }
}
NBLA_INLINE float sum_of_lanes(Vec a) {
  return fold_lanes(a, [](Vec x, Vec y) { return x + y; });
}
NBLA_INLINE float max_of_lanes(Vec a) {
  return fold_lanes(a, [](Vec x, Vec y) { return max(x, y); });
}

// Calls body(i, count) for i = 0, lanes, 2 lanes, ... with count == lanes in all calls but the last.
template <class Body>
NBLA_INLINE void for_each_vector(int64_t size, Body body) {
  int64_t i = 0;
  for (; i + lanes <= size; i += lanes) body(i, int64_t{lanes});
  if (i < size) body(i, size - i);
}

}  // namespace nbla::kernels::NBLA_ISA
