// Stands in for the plugin's file of this name. A block's threads take each step in turn, from the last to
// the first. The emulated NVRTC compiles this without a standard library.
#pragma once

#include <cstdint>

#if defined(__CUDACC_RTC__)
extern "C" {
float fmaf(float, float, float), copysignf(float, float), powf(float, float), atan2f(float, float);
float fabsf(float), rintf(float), floorf(float), ceilf(float), sqrtf(float), expf(float), expm1f(float);
float logf(float), log1pf(float), tanhf(float), erff(float), sinf(float), cosf(float);
}
#endif

#include "cuda/block_size.hpp"

namespace nbla::cuda::hardware {

// A block's own code runs once, so its threads share its variables.
#define NBLA_SHARED

template <class T>
struct PerThread {
  T of_thread[block_size];

  T& operator[](int thread) { return of_thread[thread]; }
};

template <class Step>
void each_thread(int threads, const Step& step) {
  for (int thread = threads - 1; thread >= 0; --thread) step(thread);
}

inline bool is_last_to_arrive(uint32_t* counter, uint32_t blocks) {
  *counter = *counter + 1 >= blocks ? 0 : *counter + 1;
  return *counter == 0;
}

// A GPU stops at a misaligned address too.
template <class Pack>
Pack& aligned_at(void* memory) {
  if (reinterpret_cast<uint64_t>(memory) % sizeof(Pack) != 0) __builtin_trap();
  return *static_cast<Pack*>(memory);
}

inline float from_float16(uint16_t bits) { return static_cast<float>(__builtin_bit_cast(_Float16, bits)); }
inline uint16_t to_float16(float value) { return __builtin_bit_cast(uint16_t, static_cast<_Float16>(value)); }

inline float from_bfloat16(uint16_t bits) { return __builtin_bit_cast(float, uint32_t{bits} << 16); }
// To the nearest, and halves to even.
inline uint16_t to_bfloat16(float value) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#define NBLA_COMPILED_KERNEL(Body)                                                                  \
  extern "C" const int body_bytes = sizeof(Body);                                                   \
  extern "C" void run_compiled(const void* body, int64_t blocks) {                                  \
    for (int64_t block = blocks - 1; block >= 0; --block) (*static_cast<const Body*>(body))(block); \
  }

}  // namespace nbla::cuda::hardware
