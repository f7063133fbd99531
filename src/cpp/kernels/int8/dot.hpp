// The one primitive of integer products. For each lane of 32 bits, `add` takes four unsigned bytes w and four
// signed bytes a, and adds w0 a0 + w1 a1 + w2 a2 + w3 a3 to a sum, which `start` begins and `total` reads. It
// does so for two vectors of weights at a time.
#pragma once

#include "core/features.hpp"
#include "kernels/int8.hpp"
#include "kernels/neon_extensions.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

using IntsPair = Ints[2];
using Shorts = int16_t __attribute__((vector_size(4 * lanes)));
using UnsignedShorts = uint16_t __attribute__((vector_size(4 * lanes)));

// The lower and the upper byte of each lane of 16 bits.
struct BytePairs {
  Shorts lower, upper;

  NBLA_INLINE static BytePairs of_unsigned(Ints x) {
    return {Shorts(x) & 0xff, Shorts(UnsignedShorts(x) >> 8)};
  }
  NBLA_INLINE static BytePairs of_signed(Ints x) {
    return {Shorts(UnsignedShorts(x) << 8) >> 8, Shorts(x) >> 8};
  }
};

// x0 y0 + x1 y1, for the two halves of each lane of 32 bits.
NBLA_INLINE Ints multiply_pairs(Shorts x, Shorts y) {
#if defined(__AVX512F__)
  return Ints(_mm512_madd_epi16(__m512i(x), __m512i(y)));
#elif defined(__AVX2__)
  return Ints(_mm256_madd_epi16(__m256i(x), __m256i(y)));
#elif defined(__x86_64__)
  return Ints(_mm_madd_epi16(__m128i(x), __m128i(y)));
#else
  const int16x8_t a = int16x8_t(x), b = int16x8_t(y);
  return Ints(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
#endif
}

// On Zen, the broadcast of floats is a mere load, whereas that of integers also takes a vector unit.
NBLA_INLINE Ints broadcast(const int32_t& word) {
#if defined(__AVX2__)
  Ints words;
  asm("vbroadcastss %1, %0" : "=v"(words) : "m"(word));
  return words;
#else
  return Ints{} + word;
#endif
}

// Fixes the order of the instructions. The compiler would regroup the sums, and run out of registers.
NBLA_INLINE void keep_in_registers(IntsPair& x) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(x[0]), "+v"(x[1]));
#else
  asm volatile("" : "+w"(x[0]), "+w"(x[1]));
#endif
}

// The plain definition, which is exact for all bytes.
struct PlainDot {
  static constexpr const char* name = "int8_plain";

  NBLA_INLINE static Ints start(const ActivationGroup& group) { return broadcast(group.start); }
  NBLA_INLINE static void add(IntsPair& sums, const IntsPair& w, Ints a) {
    const BytePairs activations = BytePairs::of_signed(a);
    for (int v = 0; v < 2; ++v) {
      const BytePairs weights = BytePairs::of_unsigned(w[v]);
      sums[v] +=
          multiply_pairs(weights.lower, activations.lower) + multiply_pairs(weights.upper, activations.upper);
    }
  }
  NBLA_INLINE static Ints total(Ints sum) { return sum; }
};

// A row or two read the weights once, straight from memory. Left to the processor's own prefetching, integer
// kernels then get about two thirds of the bandwidth (measured on Zen 5). The streams share the distance.
NBLA_INLINE int64_t stream_prefetch_distance(int64_t streams) { return 6144 / streams; }

NBLA_INLINE void prefetch_stream(const char* weights, int64_t bytes, int64_t distance) {
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(weights) + distance;
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(reinterpret_cast<const void*>(ahead + at));
}

NBLA_INLINE bool has_vnni() {
#if defined(__aarch64__)
  return cpu_has(Feature::i8mm);
#else
  return lanes >= 8 && cpu_has(lanes == 16 ? Feature::avx512_vnni : Feature::avx_vnni);
#endif
}

// The same in one instruction, of AVX-VNNI or AVX-512 VNNI. NEON's i8mm has that instruction too.
NBLA_INLINE void add_by_vnni([[maybe_unused]] Ints& sum, [[maybe_unused]] Ints unsigned_bytes,
                             [[maybe_unused]] Ints signed_bytes) {
#if defined(__AVX512F__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
#elif defined(__AVX2__)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(unsigned_bytes), "x"(signed_bytes));
#elif defined(__aarch64__)
  usdot(sum, unsigned_bytes, signed_bytes);
#endif
}

struct VnniDot : PlainDot {
  static constexpr const char* name = "int8_vnni";

  NBLA_INLINE static void add(IntsPair& sums, const IntsPair& w, Ints a) {
    for (int v = 0; v < 2; ++v) add_by_vnni(sums[v], w[v], a);
  }
};

#if defined(__aarch64__)

// NEON's dot product takes two signed operands. So the weights lose the 128 that was added to them, and the
// sums start from zero. All lanes of `a` must be equal.
struct SignedDot : PlainDot {
  static constexpr const char* name = "int8_sdot";

  NBLA_INLINE static Ints start(const ActivationGroup&) { return Ints{}; }
  NBLA_INLINE static void add(IntsPair& sums, const IntsPair& w, Ints a) {
    for (int v = 0; v < 2; ++v) sdot(sums[v], Ints(Bits(w[v]) ^ 0x80808080), a[0]);
  }
};

#endif

// w0 a0 + w1 a1, for the two bytes of each lane of 16 bits. vpmaddubsw could saturate, but a pair of
// activations has |a0| + |a1| <= 128, and 255 * 128 is in range.
NBLA_INLINE Ints multiply_byte_pairs(Ints w, Ints a) {
#if defined(__AVX512F__)
  return Ints(_mm512_maddubs_epi16(__m512i(w), __m512i(a)));
#elif defined(__AVX2__)
  return Ints(_mm256_maddubs_epi16(__m256i(w), __m256i(a)));
#else
  const BytePairs weights = BytePairs::of_unsigned(w), activations = BytePairs::of_signed(a);
  return Ints(weights.lower * activations.lower + weights.upper * activations.upper);
#endif
}

// Two sums of 16 bits, for groups whose norms are bounded. They may wrap around on the way, and end exact.
struct ShortDot {
  static constexpr const char* name = "int8_short";

  NBLA_INLINE static Ints start(const ActivationGroup& group) { return broadcast(group.starts_of_halves); }
  NBLA_INLINE static void add(IntsPair& sums, const IntsPair& w, Ints a) {
    IntsPair products = {multiply_byte_pairs(w[0], a), multiply_byte_pairs(w[1], a)};
    keep_in_registers(products);
    for (int v = 0; v < 2; ++v) sums[v] = Ints(UnsignedShorts(sums[v]) + UnsignedShorts(products[v]));
  }
  NBLA_INLINE static Ints total(Ints sum) {
#if defined(__x86_64__)
    return multiply_pairs(Shorts(sum), Shorts{} + 1);
#else
    return Ints(vpaddlq_s16(int16x8_t(sum)));
#endif
  }
};

}  // namespace nbla::kernels::NBLA_ISA
