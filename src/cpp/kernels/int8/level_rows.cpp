// Rounding activations to a model's own levels.
#include "core/thread_pool.hpp"
#include "kernels/int8/level_panels.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// The lanes of four vectors, which are within 0 and 255, as the bytes of one.
NBLA_INLINE Vec as_bytes(const Ints (&levels)[4]) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m256i first = _mm256_packs_epi32(__m256i(levels[0]), __m256i(levels[1]));
  const __m256i second = _mm256_packs_epi32(__m256i(levels[2]), __m256i(levels[3]));
  return permute(Floats(_mm256_packus_epi16(first, second)), Ints{0, 4, 1, 5, 2, 6, 3, 7});
#else
  using Bytes = uint8_t __attribute__((vector_size(lanes)));
  Bytes parts[4];
  for (int i = 0; i < 4; ++i) parts[i] = __builtin_convertvector(levels[i], Bytes);
  return __builtin_bit_cast(Floats, parts);
#endif
}

// Up to 4 * lanes elements. It adds them to `sum`, without their zero point.
NBLA_INLINE void quantize_piece(const float* x, int64_t count, const LevelRule& rule, float* words,
                                Vec& sum) {
  Ints levels[4] = {};
  Vec centred[4] = {};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    if (i * lanes >= count) break;
    const int64_t used = lesser(lanes, count - i * lanes);
    const Vec whole = rint(Vec::load(x + i * lanes, used) / rule.divisor);
    centred[i] = at_most(at_least(whole, -rule.zero), rule.highest - rule.zero);
    if (used < lanes) centred[i] = select(first_lanes(used), centred[i], 0);
    levels[i] = truncate_to_ints(centred[i] + rule.zero);
  }
  sum += (centred[0] + centred[1]) + (centred[2] + centred[3]);
  as_bytes(levels).store(words, level_words(count));
}

}  // namespace

void quantize_to_levels(const float* x, int64_t rows, int64_t depth, const LevelRule& rule, float* levels) {
  parallel_for(rows, 2 * depth + 16, [&](int64_t begin, int64_t end) {
    const LevelRule own = rule;  // which no store can change
    for (int64_t row = begin; row < end; ++row) {
      const float* const from = x + row * depth;
      float* const words = levels + row * level_row_floats(depth);
      Vec sum = 0;
      int64_t k = 0;
      for (; k + 4 * lanes <= depth; k += 4 * lanes)
        quantize_piece(from + k, 4 * lanes, own, words + k / 4, sum);
      if (k < depth) quantize_piece(from + k, depth - k, own, words + k / 4, sum);
      // The last term passes on a zero point that is NaN.
      *reinterpret_cast<LevelRowEnd*>(words + level_words(depth)) = {
          sum_of_lanes(sum) + (own.zero - own.zero), own.zero == own.zero ? own.zero : 0, own.scale};
    }
  });
}

void round_to_grid(const float* x, int64_t count, const LevelGrid& grid, float* y) {
  parallel_for(count, 2, [&](int64_t begin, int64_t end) {
    const LevelGrid own = grid;  // which no store can change
    for_each_vector(end - begin, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
      on_grid(Vec::load(x + begin + i, used), own).store(y + begin + i, used);
    });
  });
}

}  // namespace nbla::kernels::NBLA_ISA
