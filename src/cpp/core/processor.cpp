// The part of platform.hpp that asks the processor, and is the same on every system.
#include "core/platform.hpp"
#include "core/system_calls.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#endif

namespace nbla::core {

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes = [] {
    const auto [l1, l2] = reported_cache_sizes();
    return CacheSizes{.l1 = l1 > 0 ? l1 : 32 << 10, .l2 = l2 > 0 ? l2 : 512 << 10};
  }();
  return sizes;
}

#if defined(__x86_64__)

#if !defined(_WIN32)  // platform_windows.cpp has its own
bool cpu_has_avx2() {
  static const bool has_f16c = [] {  // Older compilers have no name for it in their builtin.
    unsigned basic = 0, unused;
    return __get_cpuid(1, &unused, &unused, &basic, &unused) && (basic & bit_F16C);
  }();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c;
}
bool cpu_has_avx512() {
  return cpu_has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
#endif
void spin_pause() { _mm_pause(); }
FloatMode float_mode() { return _mm_getcsr(); }
void set_float_mode(FloatMode mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
FloatMode with_subnormals_flushed(FloatMode mode) {
  constexpr FloatMode flush_results = 1 << 15, flush_operands = 1 << 6;
  return mode | flush_results | flush_operands;
}

#elif defined(__aarch64__)

bool cpu_has_avx2() { return false; }
bool cpu_has_avx512() { return false; }
// On most cores `yield` takes no time at all, whereas this waits about as long as x86's `pause`.
void spin_pause() { asm volatile("isb"); }
FloatMode float_mode() {
  FloatMode mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
FloatMode with_subnormals_flushed(FloatMode mode) { return mode | 1 << 24; }

#else
#error "nbla runs on x86-64 and AArch64"
#endif

}  // namespace nbla::core
