// Threefry-2x32 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011): a keyed permutation of
// 64-bit counters. It only adds, rotates and xors, so numbers and vectors of any width give the same bits.
#pragma once

#include <cstdint>

#include "core/macros.hpp"

namespace nbla::kernels {

template <class Word>
struct WordPair {
  Word low, high;
};

struct Threefry {
  static constexpr int rounds = 13;  // its authors found no statistical flaw from here on

  uint64_t key;

  template <class Word>
  NBLA_INLINE WordPair<Word> operator()(Word low, Word high) const {
    constexpr int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    const uint32_t key_low = key, key_high = key >> 32;
    const uint32_t keys[3] = {key_low, key_high, key_low ^ key_high ^ 0x1BD11BDA};
    low += keys[0];
    high += keys[1];
#pragma GCC unroll 16
    for (uint32_t round = 0; round < rounds; ++round) {
      low += high;
      high = (high << rotations[round % 8] | high >> (32 - rotations[round % 8])) ^ low;
      if (round % 4 == 3) {
        const uint32_t injection = round / 4 + 1;
        low += keys[injection % 3];
        high += keys[(injection + 1) % 3] + injection;
      }
    }
    return {low, high};
  }

  NBLA_INLINE uint64_t operator()(uint64_t counter) const {
    const auto [low, high] = operator()<uint32_t>(counter, counter >> 32);
    return uint64_t{high} << 32 | low;
  }

  // One of 2^64 unrelated generators.
  NBLA_INLINE Threefry branch(uint64_t number) const { return {(*this)(number)}; }
};

// A whole number below `range` <= 2^32, from 64 random bits: floor(bits * range / 2^64).
NBLA_INLINE uint64_t number_below(uint64_t range, uint32_t low, uint32_t high) {
  return (high * range + (low * range >> 32)) >> 32;
}

}  // namespace nbla::kernels
