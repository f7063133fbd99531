// Between vectors of floats and the bytes of a level buffer.
#pragma once

#include "kernels/levels.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

// A *block* of columns is as wide as a vector of bytes.
constexpr int block_vectors = 4;
constexpr int64_t block_width = block_vectors * lanes;
using BlockLevels = Ints[block_vectors];

// Lanes that are within 0 and 255, as bytes in the same order. With AVX, others saturate.
NBLA_INLINE Vec as_bytes(const BlockLevels& levels) {
#if defined(__AVX512F__)
  const __m512i first = _mm512_packs_epi32(__m512i(levels[0]), __m512i(levels[1]));
  const __m512i second = _mm512_packs_epi32(__m512i(levels[2]), __m512i(levels[3]));
  return permute(Floats(_mm512_packus_epi16(first, second)),
                 Ints{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
#elif defined(__AVX2__)
  const __m256i first = _mm256_packs_epi32(__m256i(levels[0]), __m256i(levels[1]));
  const __m256i second = _mm256_packs_epi32(__m256i(levels[2]), __m256i(levels[3]));
  return permute(Floats(_mm256_packus_epi16(first, second)), Ints{0, 4, 1, 5, 2, 6, 3, 7});
#else
  using Bytes = uint8_t __attribute__((vector_size(16)));
  const auto two = [&](int v) {
    return __builtin_shufflevector(Bytes(levels[v]), Bytes(levels[v + 1]), 0, 4, 8, 12, 16, 20, 24, 28);
  };
  return Floats(
      __builtin_shufflevector(two(0), two(2), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
#endif
}

// Byte i of each lane comes from the same lane of levels[i].
NBLA_INLINE Vec as_interleaved_bytes(const BlockLevels& levels) {
  return Floats(Bits(levels[0]) | Bits(levels[1]) << 8 | Bits(levels[2]) << 16 | Bits(levels[3]) << 24);
}

// The `lanes` unsigned bytes at an address.
NBLA_INLINE Vec load_levels(const float* words) {
#if defined(__AVX512F__)
  return to_floats(Ints(_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(words)))));
#elif defined(__AVX2__)
  return to_floats(Ints(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(words)))));
#else
  const auto* bytes = reinterpret_cast<const uint8_t*>(words);
  return to_floats(Ints{bytes[0], bytes[1], bytes[2], bytes[3]});
#endif
}

// Adding this to a small number rounds it, halves to even, and leaves the whole number in the lowest bits.
constexpr float level_rounder = 0x1.8p23f;

// From a number of steps to its level.
struct LevelRounding {
  NBLA_INLINE LevelRounding(float low, float high, int32_t zero)
      : low(low), high(high), offset(Bits{} + (zero - __builtin_bit_cast(uint32_t, level_rounder))) {}
  // Clamping before a rounding is the same as clamping after it, to the rounded bounds.
  NBLA_INLINE LevelRounding(const LevelGrid& grid, const Epilogue& clamp)
      : LevelRounding(grid.low, grid.high, static_cast<int32_t>(-grid.low)) {
    const Vec least = clamped(rint(clamp.low / grid.step));
    high = clamped(rint(clamp.high / grid.step));
    low = least;
  }

  NBLA_INLINE Vec clamped(Vec steps) const { return at_most(at_least(steps, low), high); }
  NBLA_INLINE Ints level_of_clamped(Vec steps) const {
    return Ints(Bits(to_bits(steps + level_rounder)) + offset);
  }
  NBLA_INLINE Ints level(Vec steps) const { return level_of_clamped(clamped(steps)); }

  Vec low, high;
  Bits offset;
};

NBLA_INLINE LevelScale scale_of_grid(const LevelGrid& grid) {
  return {grid.step, static_cast<int32_t>(-grid.low)};
}

// Puts the scales and biases of sums of `terms` products in steps of a grid, and says whether any is NaN. A
// bias that is a whole number of its sum's units moves into the start of that sum, where QLinearConv has it.
NBLA_INLINE bool count_in_steps(float step, int64_t terms, Ints& starts, Vec& scales, Vec& biases) {
  const int64_t room = lesser(INT32_MAX - terms * highest_byte * highest_byte, 1 << 24);
  const Vec units = rint(biases / scales);
  const Mask is_whole = units * scales == biases && abs(units) <= room;
  starts = Ints(Bits(starts) + Bits(truncate_to_ints(select(is_whole, units, 0))));
  biases = select(is_whole, 0, biases * (1 / step));
  // They stay finite, so that a sum of zero stays zero.
  scales = at_most(at_least(scales / step, -__FLT_MAX__), __FLT_MAX__);
  return any(is_nan(scales + biases));
}

// A level buffer that is being written, by any number of threads.
class LevelWriter {
 public:
  NBLA_INLINE LevelWriter(float* buffer, const LevelBufferLayout& layout)
      : buffer_(buffer),
        marks_(reinterpret_cast<uint8_t*>(buffer + layout.marks_offset())),
        rows_(layout.rows),
        row_words_(level_words(layout.depth)) {}

  // One thread calls this first. A result that overwrites its addend keeps the marks of that.
  NBLA_INLINE void begin(LevelScale scale, bool keeps_marks = false) const {
    header().scale = scale;
    if (keeps_marks) return;
    header().has_nan = false;
    __builtin_memset(marks_, 0, rows_);
  }
  NBLA_INLINE float* row(int64_t index) const {
    return buffer_ + LevelBufferLayout::header_floats + index * row_words_;
  }
  NBLA_INLINE void mark_nan(int64_t row) const {
    __atomic_store_n(marks_ + row, 1, __ATOMIC_RELAXED);
    __atomic_store_n(&header().has_nan, true, __ATOMIC_RELAXED);
  }

 private:
  NBLA_INLINE LevelBufferHeader& header() const { return *reinterpret_cast<LevelBufferHeader*>(buffer_); }

  float* buffer_;
  uint8_t* marks_;
  int64_t rows_, row_words_;
};

// What the rows of a band of results read: row i finds the words of tap t at rows[t * tap_stride + i].
struct LevelSources {
  NBLA_INLINE bool reads_nan(const LevelRows& x, int64_t row_words, int64_t i) const {
    for (int64_t tap = 0; x.nan_marks && tap < taps; ++tap) {
      const float* const source = rows[tap * tap_stride + i];
      if (source != padding && x.nan_marks[(source - x.words) / row_words]) return true;
    }
    return false;
  }

  const float** rows;
  int64_t taps, tap_stride;
  const float* padding;
};

}  // namespace nbla::kernels::NBLA_ISA
