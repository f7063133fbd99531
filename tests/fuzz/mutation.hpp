// What the fuzzers in C++ share: the random choices of a mutator, and the way to and from libFuzzer.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <string_view>

namespace nbla::fuzz {

class Dice {
 public:
  explicit Dice(unsigned seed) : generator_(seed) {}

  int below(size_t count) { return static_cast<int>(generator_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  auto& pick(auto& items) { return items[below(std::size(items))]; }

  // Mostly a small number or a near one, since others are soon refused.
  int64_t changed(int64_t number) {
    static constexpr int64_t edges[] = {15,        16,        17,        33,        64,        65,
                                        255,       1 << 16,   1 << 24,   INT32_MAX, 1LL << 32, 1LL << 48,
                                        1LL << 62, INT32_MIN, INT64_MAX, INT64_MIN};
    if (one_in(5)) return pick(edges);
    if (one_in(2)) return below(8) - 2;
    return static_cast<int64_t>(static_cast<uint64_t>(number) + (one_in(2) ? 1 : -1));
  }
  double changed(double number) {
    static constexpr double edges[] = {0,    1,    -1,    0.5,      2,         1e-40, 1e9,
                                       -1e9, 3e38, 1e300, INFINITY, -INFINITY, NAN};
    return one_in(4) ? number * 1.5 : pick(edges);
  }

 private:
  std::mt19937 generator_;
};

inline std::string_view as_bytes(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Hands a mutant to libFuzzer, unless it is too long. Gives the input's new size.
inline size_t hand_over(std::string_view mutant, uint8_t* data, size_t size, size_t room) {
  return mutant.size() <= room ? mutant.copy(reinterpret_cast<char*>(data), room) : size;
}

}  // namespace nbla::fuzz

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);
