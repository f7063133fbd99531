#include "kernels/bfloat16/rounding.hpp"
#include "kernels/range.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// Rounds all alike, and gives the bits of the largest magnitude.
int32_t round_run(const float* __restrict from, uint16_t* __restrict to, int64_t count) {
  int32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, from[i]);
    const int32_t magnitude = bits & INT32_MAX;
    largest = magnitude > largest ? magnitude : largest;
    to[i] = static_cast<uint16_t>(rounded_upper_half(bits) >> 16);
  }
  return largest;
}

void mend_extremes(const float* __restrict from, uint16_t* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, from[i]);
    const int32_t magnitude = bits & INT32_MAX;
    const uint16_t extreme = extreme_upper_half(bits, magnitude) >> 16;
    to[i] = magnitude < least_overflow ? to[i] : extreme;
  }
}

}  // namespace

// Extremes are rare, and would double the work of the first loop.
void narrow_to_bfloat16(const float* from, uint16_t* to, int64_t count) {
  constexpr int64_t block = 2048;  // stays in the first-level cache
  for (int64_t first = 0; first < count; first += block) {
    const int64_t length = lesser(block, count - first);
    if (round_run(from + first, to + first, length) >= least_overflow)
      mend_extremes(from + first, to + first, length);
  }
}

void widen_bfloat16(const uint16_t* __restrict from, float* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = __builtin_bit_cast(float, uint32_t{from[i]} << 16);
}

}  // namespace nbla::kernels::NBLA_ISA
