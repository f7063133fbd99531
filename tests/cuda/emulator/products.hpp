// What the emulated cuBLAS and cuDNN share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <numbers>
#include <string_view>

#include "core/dtype.hpp"
#include "cuda/block.cuh"

namespace nbla::emulator {

enum class FloatFormat { float32, float16, bfloat16 };

struct Elements {
  void* data;
  FloatFormat format;

  bool is_narrow() const { return format != FloatFormat::float32; }
  size_t bytes(int64_t count) const { return count * (is_narrow() ? 2 : 4); }
  float get(int64_t i) const {
    if (!is_narrow()) return static_cast<float*>(data)[i];
    const uint16_t bits = static_cast<uint16_t*>(data)[i];
    return format == FloatFormat::float16 ? static_cast<float>(std::bit_cast<core::Half>(bits))
                                          : cuda::hardware::from_bfloat16(bits);
  }
  void set(int64_t i, float value) const {
    if (!is_narrow()) {
      static_cast<float*>(data)[i] = value;
    } else if (format == FloatFormat::float16) {
      static_cast<core::Half*>(data)[i] = core::Half(value);
    } else {
      static_cast<uint16_t*>(data)[i] = cuda::hardware::to_bfloat16(value);
    }
  }
  // Stores alpha result + beta prior. With a beta of zero the prior need not be a number.
  void blend(int64_t i, float alpha, float result, float beta) const {
    set(i, beta == 0 ? alpha * result : alpha * result + beta * get(i));
  }
};

// What a product does to its operands. It adds up in float32 all the same.
enum class Rounding { none, tf32, float16 };

// Both formats have 11 significant bits. TF32 keeps float32's exponents.
inline float rounded(float x, Rounding rounding) {
  if (rounding == Rounding::none || !std::isfinite(x)) return x;
  const bool half = rounding == Rounding::float16;
  int exponent;
  std::frexp(x, &exponent);
  const int last_place = std::max(exponent - 11, half ? -24 : -136);
  const float result = std::ldexp(std::nearbyint(std::ldexp(x, -last_place)), last_place);
  return half && std::abs(result) > 65504 ? std::copysign(INFINITY, x) : result;
}

inline void add_multiple(float* __restrict sums, float factor, const float* __restrict terms, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += factor * terms[i];
}

// NBLA_EMULATOR_FAULT names a convention that the libraries get wrong, to test the plugin's self-check.
inline bool has_fault(std::string_view name) {
  const char* const fault = std::getenv("NBLA_EMULATOR_FAULT");
  return fault && name == fault;
}

inline bool has_storage_fault(FloatFormat format) {
  return format != FloatFormat::float32 && has_fault(format == FloatFormat::float16 ? "float16" : "bfloat16");
}

// Whether a ReLU gives 0 for NaN, as a plain maximum does. Algorithms may differ in that.
inline bool relu_drops_nan(int64_t results) {
  return has_fault("relu_nan") || (has_fault("large_relu_nan") && results > 1000);
}
inline float relu(float x, bool drops_nan) { return x < 0 || (drops_nan && std::isnan(x)) ? 0 : x; }

inline float gelu_by_tanh(float x) {
  return 0.5f * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<float>) * (x + 0.044715f * x * x * x)));
}

}  // namespace nbla::emulator
