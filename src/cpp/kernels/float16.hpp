// Reading float16 into registers.
#pragma once

#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

using HalfBits = uint16_t __attribute__((vector_size(2 * lanes)));

NBLA_INLINE Vec widen_float16(HalfBits x) {
#if defined(__AVX512F__)
  return Floats(_mm512_maskz_cvtph_ps(first_lanes(lanes).raw, __m256i(x)));
#elif defined(__AVX2__)
  return Floats(_mm256_cvtph_ps(__m128i(x)));
#elif defined(__x86_64__)
  const Ints bits = __builtin_convertvector(x, Ints), size = bits & 0x7fff;
  // The exponent's bias moves from 15 to 127. A subnormal counts steps of 2^-24.
  const Ints normal = (size << 13) + ((127 - 15) << 23);
  const Ints subnormal = Ints(__builtin_convertvector(size, Floats) * 0x1p-24f);
  const Ints magnitude = size < 0x0400 ? subnormal : size < 0x7c00 ? normal : normal | 0x7f800000;
  return Floats(Bits(magnitude) | Bits(bits & 0x8000) << 16);
#else
  return Floats(vcvt_f32_f16(vreinterpret_f16_u16(uint16x4_t(x))));
#endif
}

// The first `count` lanes only. The others load as zero and touch no memory.
NBLA_INLINE Vec load_float16(const uint16_t* from, int64_t count) {
  HalfBits bits{};
  if (count == lanes) {
    __builtin_memcpy(&bits, from, sizeof bits);
  } else {
#if defined(__AVX512F__)
    bits = HalfBits(_mm256_maskz_loadu_epi16(first_lanes(count).raw, from));
#else
    __builtin_memcpy(&bits, from, 2 * count);
#endif
  }
  return widen_float16(bits);
}

}  // namespace nbla::kernels::NBLA_ISA
