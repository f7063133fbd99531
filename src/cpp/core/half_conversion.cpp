#include "core/half_conversion.hpp"

#include "core/isa.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

namespace nbla::core {
namespace {

// Each converts as many whole vectors as there are, and says how many elements that was.
#if defined(__x86_64__)

bool has_instructions() { return active_isa() != Isa::baseline; }

[[gnu::target("avx,f16c")]] int64_t convert_vectors(const Half* from, float* to, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
  }
  return i;
}

[[gnu::target("avx,f16c")]] int64_t convert_vectors(const float* from, Half* to, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
  return i;
}

#else

bool has_instructions() { return true; }

int64_t convert_vectors(const Half* from, float* to, int64_t count) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    vst1q_f32(to + i,
              vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(reinterpret_cast<const uint16_t*>(from + i)))));
  }
  return i;
}

int64_t convert_vectors(const float* from, Half* to, int64_t count) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    vst1_u16(reinterpret_cast<uint16_t*>(to + i), vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from + i))));
  }
  return i;
}

#endif

template <class From, class To>
void convert_all(const From* from, To* to, int64_t count) {
  const int64_t done = has_instructions() ? convert_vectors(from, to, count) : 0;
  for (int64_t i = done; i < count; ++i) to[i] = convert<To>(from[i]);
}

}  // namespace

void convert_run(const Half* from, float* to, int64_t count) { convert_all(from, to, count); }
void convert_run(const float* from, Half* to, int64_t count) { convert_all(from, to, count); }

}  // namespace nbla::core
