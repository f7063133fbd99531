// Random numbers in a kernel. It captures ops::key_of(call), and makes its generator with
// ops::generator_of(*key). Element i of a draw is then what the CPU draws, up to rounding.
#pragma once

#include "cuda/real.hpp"
#include "kernels/distributions.hpp"
#include "ops/random.hpp"

namespace nbla::cuda {

struct OneLane {
  using Value = Real;
  using Word = uint32_t;

  NBLA_INLINE static Real to_value(uint32_t word) { return word; }
};
using Draw = kernels::Distributions<OneLane>;

NBLA_INLINE Draw::Words words_at(kernels::Threefry generator, int64_t i) {
  return generator(static_cast<uint32_t>(i), static_cast<uint32_t>(i >> 32));
}

// Element i of kernels::draw_uniform.
NBLA_INLINE float uniform_at(kernels::Threefry generator, int64_t i, float low, float high) {
  return Draw::uniform(words_at(generator, i), low, high, ::nextafterf(high, low)).raw;
}

// Element i of kernels::draw_normal.
NBLA_INLINE float normal_at(kernels::Threefry generator, int64_t i, float mean, float deviation) {
  return fma(Draw::normal(words_at(generator, i)), deviation, mean).raw;
}

}  // namespace nbla::cuda
