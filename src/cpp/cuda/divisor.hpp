#pragma once

#include <cstdint>

#include "core/macros.hpp"

namespace nbla::cuda {

// A positive number that a kernel divides by. A GPU has no instruction for that, so below 2^31 it multiplies
// and shifts (Granlund and Montgomery, "Division by invariant integers using multiplication", 1994).
class Divisor {
 public:
  struct Result {
    int64_t quotient, remainder;
  };

  Divisor() : Divisor(1) {}
  explicit Divisor(int64_t value) : value_(value) {
    if (value <= 0 || value >> 31) return;
    shift_ = 0;
    while ((value - 1) >> shift_) ++shift_;
    factor_ = static_cast<uint32_t>((((int64_t{1} << shift_) - value) << 32) / value + 1);
  }

  NBLA_INLINE int64_t value() const { return value_; }

  // For n >= 0.
  NBLA_INLINE Result divide(int64_t n) const {
    if (n >> 31) return {n / value_, n % value_};
    const auto low = static_cast<uint32_t>(n);
    const uint32_t quotient = (static_cast<uint32_t>(uint64_t{low} * factor_ >> 32) + low) >> shift_;
    return {quotient, low - quotient * static_cast<uint32_t>(value_)};
  }

 private:
  int64_t value_;
  uint32_t factor_ = 0, shift_ = 31;  // these give the quotient 0, which is right for a larger value
};

}  // namespace nbla::cuda
