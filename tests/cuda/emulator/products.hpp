// What the emulated cuBLAS and cuDNN share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "core/dtype.hpp"

namespace nbla::emulator {

// An array of float32 or float16.
struct Elements {
  void* data;
  bool is_half;

  size_t bytes(int64_t count) const { return count * (is_half ? 2 : 4); }
  float get(int64_t i) const {
    return is_half ? static_cast<float>(static_cast<core::Half*>(data)[i]) : static_cast<float*>(data)[i];
  }
  // Stores alpha result + beta prior. With a beta of zero the prior need not be a number.
  void blend(int64_t i, float alpha, float result, float beta) const {
    const float value = beta == 0 ? alpha * result : alpha * result + beta * get(i);
    if (is_half) {
      static_cast<core::Half*>(data)[i] = core::Half(value);
    } else {
      static_cast<float*>(data)[i] = value;
    }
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

}  // namespace nbla::emulator
