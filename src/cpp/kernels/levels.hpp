// Products and convolutions of models that are quantised already, on their own levels.
//
// Activations are unsigned bytes a with one zero point, and weights are signed bytes w with one for each
// column. The sum of (a - a0) (w - w0) is exact in 32 bits, and is scaled once.
#pragma once

#include "kernels/int8.hpp"

namespace nbla::kernels {

constexpr int highest_byte = 255;
// So many products of two differences of bytes fit 32 bits.
constexpr int64_t most_level_terms = INT32_MAX / (highest_byte * highest_byte);

// Quantising and dequantising in one: step * clamp(rint(x / step), low, high).
struct LevelGrid {
  float step = 0;  // zero for no rounding
  float low = 0, high = 0;
};
NBLA_KERNEL(round_to_grid, void(const float* x, int64_t count, const LevelGrid& grid, float* y));

// A row of activations is its levels, four to a word, and then this.
struct LevelRowEnd {
  float sum;   // of a - a0. It is NaN if any element is, and makes the row's results so
  float zero;  // a0, the same in all rows
  float scale;
};
NBLA_INLINE constexpr int64_t level_words(int64_t depth) { return (depth + 3) / 4; }
NBLA_INLINE constexpr int64_t level_row_floats(int64_t depth) {
  return level_words(depth) + static_cast<int64_t>(sizeof(LevelRowEnd) / sizeof(float));
}

// a = clamp(rint(x / divisor) + zero, 0, highest), which stands for scale * (a - zero).
struct LevelRule {
  float divisor, zero, highest, scale;
};
NBLA_KERNEL(quantize_to_levels,
            void(const float* x, int64_t rows, int64_t depth, const LevelRule& rule, float* levels));

struct LevelWeights {
  const uint8_t* levels;
  bool is_signed;
  int64_t column_stride, depth_stride;  // taps are adjacent
  // Each has a stride of 1, or of 0 if it is the same for all columns.
  const float *zeros, *scales;
  int64_t zero_stride, scale_stride;
};

// Without a dot-product instruction, a *run* of words is summed in 16 bits. That cannot overflow while the
// positive weights of such a sum add up to at most 128, and the negative ones too. Packing cuts the weights
// down to that, and lists the words of *excess*, which are multiplied afterwards. Longer runs are faster, and
// leave more excess.
struct LevelPacking {
  int run;
  const int64_t* excess_ends;  // for each panel, the words of excess up to its end
};
NBLA_KERNEL(level_panel_count, int64_t(const Int8Shape& shape));
NBLA_KERNEL(plan_level_packing,
            LevelPacking(const Int8Shape& shape, const LevelWeights& weights, int64_t* excess_ends));
// With null, the most that any weights take.
NBLA_KERNEL(level_packed_floats, int64_t(const Int8Shape& shape, const LevelPacking* packing));
NBLA_KERNEL(pack_levels, void(const Int8Shape& shape, const LevelWeights& weights,
                              const LevelPacking& packing, float* packed));

// What becomes of the sums, besides the epilogue.
struct LevelResults {
  bool are_integers = false;  // they are stored as int32, and nothing else applies
  LevelGrid after_bias = {}, after_clamp = {};
};

// c is dense. The convolution has one group, and the rows of x are its pixels.
NBLA_KERNEL(level_gemm, void(const Int8Shape& shape, int64_t rows, const float* a, const float* packed,
                             float* c, const LevelResults& results, const Epilogue& epilogue));
NBLA_KERNEL(level_convolution, void(const Conv& conv, const float* x, const float* packed, float* y,
                                    const LevelResults& results, const Epilogue& epilogue));

}  // namespace nbla::kernels
