// Rounding the bits of a float32, or a vector of them, to bfloat16. The result is in the upper half.
#pragma once

#include "kernels/bfloat16.hpp"

namespace nbla::kernels::NBLA_ISA {

// The bits of infinity, and of the least float that rounding would carry into it.
constexpr int32_t infinity_bits = 0x7f800000, least_overflow = infinity_bits - 0x8000;

// To the nearest, and halves to even. It is right for magnitudes below `least_overflow`.
template <class Unsigned>
NBLA_INLINE Unsigned rounded_upper_half(Unsigned bits) {
  return bits + 0x7fff + (bits >> 16 & 1);
}

// For the others. What is finite stays so, and so does a NaN whose payload is in the lower half.
template <class Unsigned, class Signed>
NBLA_INLINE Unsigned extreme_upper_half(Unsigned bits, Signed magnitude) {
  return magnitude > infinity_bits ? Unsigned{} + (uint32_t{bfloat16_nan} << 16) : bits;
}

}  // namespace nbla::kernels::NBLA_ISA
