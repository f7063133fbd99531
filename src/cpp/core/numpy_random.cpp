#include "core/numpy_random.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace nbla::core {
namespace {

// Matsumoto and Nishimura's seeding from an array (2002), as a seed sequence.
struct ArraySeed {
  using result_type = uint32_t;
  std::span<const uint32_t> key;

  template <class Iterator>
  void generate(Iterator state, Iterator end) const {
    const uint32_t size = end - state;
    const auto mixed = [&](uint32_t i, uint32_t factor) {
      return static_cast<uint32_t>(state[i - 1] ^ state[i - 1] >> 30) * factor;
    };
    state[0] = 19650218;
    for (uint32_t i = 1; i < size; ++i) state[i] = mixed(i, 1812433253) + i;
    uint32_t i = 1;
    const auto stir = [&](uint32_t factor, uint32_t addend) {
      state[i] = static_cast<uint32_t>((state[i] ^ mixed(i, factor)) + addend);
      if (++i < size) return;
      state[0] = state[size - 1];
      i = 1;
    };
    for (size_t k = 0; k < std::max<size_t>(size, key.size()); ++k)
      stir(1664525, key[k % key.size()] + k % key.size());
    for (uint32_t k = 1; k < size; ++k) stir(1566083941, -i);
    state[0] = 0x80000000;
  }
};

}  // namespace

NumpyRandom::NumpyRandom(std::span<const uint32_t> key) {
  ArraySeed seed{key};
  engine_.seed(seed);
}

double NumpyRandom::uniform(double low, double high) {
  const double upper = engine_() >> 5, lower = engine_() >> 6;
  return low + (high - low) * ((upper * 0x1p26 + lower) * 0x1p-53);
}

// Marsaglia's polar method, which gives two values at a time.
double NumpyRandom::normal() {
  if (spare_normal_) {
    const double spare = *spare_normal_;
    spare_normal_.reset();
    return spare;
  }
  for (;;) {
    const double x = uniform(-1, 1), y = uniform(-1, 1), square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double scale = std::sqrt(-2 * std::log(square) / square);
    spare_normal_ = scale * x;
    return scale * y;
  }
}

uint64_t NumpyRandom::up_to(uint64_t most) {
  if (most == 0) return 0;
  const uint64_t mask = ~uint64_t{0} >> std::countl_zero(most);
  for (;;) {
    uint64_t bits = engine_();
    if (most >> 32) bits = bits << 32 | engine_();
    if ((bits & mask) <= most) return bits & mask;
  }
}

std::vector<int64_t> NumpyRandom::permutation(int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[up_to(i)]);
  return order;
}

}  // namespace nbla::core
