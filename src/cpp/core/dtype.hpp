#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>

#include "core/macros.hpp"

namespace nbla::core {

// IEEE binary16, for storage only.
class Half {
 public:
  Half() = default;

  NBLA_INLINE explicit Half(float value) {
    const uint32_t size = std::bit_cast<uint32_t>(value) & 0x7fffffff;
    uint32_t bits;
    if (size >= 0x47800000) {  // 65536 or more, or NaN
      bits = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (size < 0x38800000) {  // subnormal: adding 0.5 rounds to a multiple of 2^-24
      bits = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5f) - 0x3f000000;
    } else {  // move the exponent's bias from 127 to 15, and round to even
      bits = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    }
    bits_ = static_cast<uint16_t>(bits | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000));
  }

  NBLA_INLINE explicit operator float() const {
    const uint32_t size = bits_ & 0x7fff;
    const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(size) * 0x1p-24f);
    const uint32_t normal = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
    return std::bit_cast<float>((size < 0x400 ? subnormal : normal) | uint32_t{bits_ & 0x8000u} << 16);
  }

 private:
  uint16_t bits_;
};

// The enumerator, the C++ type and NumPy's name.
#define NBLA_DTYPES(X)          \
  X(boolean, bool, "bool")      \
  X(int8, int8_t, "int8")       \
  X(uint8, uint8_t, "uint8")    \
  X(int16, int16_t, "int16")    \
  X(uint16, uint16_t, "uint16") \
  X(int32, int32_t, "int32")    \
  X(uint32, uint32_t, "uint32") \
  X(int64, int64_t, "int64")    \
  X(uint64, uint64_t, "uint64") \
  X(float16, Half, "float16")   \
  X(float32, float, "float32")  \
  X(float64, double, "float64")

#define NBLA_ENUMERATOR(name, Type, text) name,
enum class DType : uint8_t { NBLA_DTYPES(NBLA_ENUMERATOR) };
#undef NBLA_ENUMERATOR
constexpr int dtype_count = static_cast<int>(DType::float64) + 1;

// Calls f(T{}) with the C++ type of `dtype`.
template <class F>
decltype(auto) visit_dtype(DType dtype, F&& f) {
#define NBLA_CASE(name, Type, text) \
  case DType::name: return f(Type{});
  switch (dtype) { NBLA_DTYPES(NBLA_CASE) }
#undef NBLA_CASE
  __builtin_unreachable();
}

inline std::string to_text(DType dtype) {
#define NBLA_NAME(name, Type, text) text,
  constexpr const char* names[] = {NBLA_DTYPES(NBLA_NAME)};
#undef NBLA_NAME
  return names[static_cast<int>(dtype)];
}

inline int64_t size_of(DType dtype) {
  return visit_dtype(dtype, [](auto element) { return int64_t{sizeof element}; });
}

inline bool is_floating(DType dtype) { return dtype >= DType::float16; }

// As static_cast, but defined for every value: a float is truncated to 64 bits and then wraps, and one that
// does not fit (or NaN) becomes the least int64, which every index check refuses.
template <class To, class From>
NBLA_INLINE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Half> || std::is_same_v<To, Half>) {
    if constexpr (std::is_same_v<To, Half>)
      return Half(static_cast<float>(value));
    else
      return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    if (value >= From(-0x1p63) && value < From(0x1p63)) return static_cast<To>(static_cast<int64_t>(value));
    if (std::is_same_v<To, uint64_t> && value > 0 && value < From(0x1p64)) return static_cast<To>(value);
    return static_cast<To>(std::numeric_limits<int64_t>::min());
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace nbla::core
