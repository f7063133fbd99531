// The one primitive of products in bfloat16. For each lane of 32 bits, `add` takes a pair b, and a pair a
// that all lanes share, and adds a0 b0 + a1 b1 to a float32. The products are exact; how the sum is rounded
// is up to the processor.
#pragma once

#include "core/cpu_maker.hpp"
#include "core/features.hpp"
#include "kernels/neon_extensions.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

struct PlainPairDot {
  static constexpr const char* name = "bfloat16_plain";

  NBLA_INLINE static void add(Floats& sum, Bits a, Bits b) {
    const Vec with_second = fma(Floats(a & 0xffff0000), Floats(b & 0xffff0000), sum);
    sum = fma(Floats(a << 16), Floats(b << 16), with_second).raw;
  }
};

#if defined(__AVX512F__) || defined(__aarch64__)

// The same in one instruction.
struct NativePairDot {
  static constexpr const char* name = "bfloat16_dot";

  NBLA_INLINE static void add(Floats& sum, Bits a, Bits b) {
#if defined(__AVX512F__)
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    bfdot(sum, b, a[0]);
#endif
  }
};

#else

using NativePairDot = PlainPairDot;

#endif

NBLA_INLINE bool has_pair_dot() {
#if defined(__aarch64__)
  return cpu_has(Feature::bf16);
#else
  return lanes == 16 && cpu_has(Feature::avx512_bf16);
#endif
}

// Whether it makes twice as many products in a cycle as float32's FMA, as on AMD's cores and on Arm's own. On
// Intel's and Apple's it makes fewer than the FMA.
NBLA_INLINE bool has_fast_pair_dot() {
  if (!has_pair_dot()) return false;
#if defined(__x86_64__)
  return core::cpu_maker() == core::CpuMaker::amd;
#elif defined(__linux__)
  // Linux answers for this register by a trap. Its highest byte names the core's designer.
  static const bool is_by_arm = [] {
    uint64_t identity;
    asm volatile("mrs %0, midr_el1" : "=r"(identity));
    return (identity >> 24 & 0xff) == 'A';
  }();
  return is_by_arm;
#else
  return false;
#endif
}

}  // namespace nbla::kernels::NBLA_ISA
