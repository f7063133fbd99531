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

// The generator of this call, whose last input is the key.
inline kernels::Threefry generator_of(const Call& call) {
  const RandomKey& key = *call.in.back().data<RandomKey>();
  return kernels::Threefry{key.seed}.branch(key.draw);
}

// As many numbers as one element, or one sample of a batch, needs.
class Dice {
 public:
  Dice(kernels::Threefry generator, int64_t element) : generator_(generator.branch(element)) {}

  // From (0, 1), without either end.
  double uniform() { return (static_cast<double>(bits() >> 12) + 0.5) * 0x1p-52; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  // From low to high, with both ends.
  int64_t integer(int64_t low, int64_t high) { return low + bits() % (high - low + 1); }
  bool coin() { return bits() & 1; }

 private:
  uint64_t bits() { return generator_(used_++); }

  kernels::Threefry generator_;
  uint64_t used_ = 0;
};

}  // namespace nbla::ops
