// What the kernels of random ops draw from.
#pragma once

#include <cmath>

#include "core/random_stream.hpp"
#include "kernels/threefry.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {

inline bool fits_float32(double number) { return std::isfinite(static_cast<float>(number)); }

inline void check_positive(const char* name, double number) {
  NBLA_REQUIRE(fits_float32(number) && static_cast<float>(number) > 0,
               "{} must be positive and finite, got {}", name, number);
}

// What DrawIndices refuses.
constexpr const char* bad_weight = "w must be finite and not negative, got {}";
constexpr const char* too_few_weights = "each row of w needs at least {} positive weights, got {}";

NBLA_INLINE kernels::Threefry generator_of(RandomKey key) {
  return kernels::Threefry{key.seed}.branch(key.draw);
}

// A call's last input is the key.
inline const RandomKey* key_of(const Call& call) { return call.in.back().data<RandomKey>(); }
inline kernels::Threefry generator_of(const Call& call) { return generator_of(*key_of(call)); }

// As many numbers as one element, or one sample of a batch, needs.
class Dice {
 public:
  NBLA_INLINE Dice(kernels::Threefry generator, int64_t element) : generator_(generator.branch(element)) {}

  // From (0, 1), without either end.
  NBLA_INLINE double uniform() { return (static_cast<double>(bits() >> 12) + 0.5) * 0x1p-52; }
  NBLA_INLINE double uniform(double low, double high) { return low + (high - low) * uniform(); }
  // From low to high, with both ends.
  NBLA_INLINE int64_t integer(int64_t low, int64_t high) { return low + bits() % (high - low + 1); }
  NBLA_INLINE double waiting_time(double rate) { return -std::log(uniform()) / rate; }
  NBLA_INLINE bool coin() { return bits() & 1; }
  NBLA_INLINE void skip(int64_t numbers) { used_ += numbers; }

 private:
  NBLA_INLINE uint64_t bits() { return generator_(used_++); }

  kernels::Threefry generator_;
  uint64_t used_ = 0;
};

}  // namespace nbla::ops
