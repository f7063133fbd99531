// Products and convolutions of models that are quantised already, on their own levels.
//
// Activations are unsigned bytes a with a zero point a0, and weights are signed bytes w with a zero point w0
// for each column. The sum of (a - a0) (w - w0) is exact in 32 bits, and is scaled once.
#pragma once

#include "kernels/convolution.hpp"
#include "kernels/range.hpp"

namespace nbla::kernels {

constexpr int highest_byte = 255;
// So many products of two differences of bytes fit 32 bits.
constexpr int64_t most_level_terms = INT32_MAX / (highest_byte * highest_byte);

// A row of levels takes whole words of four. What fills the last one does not matter.
NBLA_INLINE constexpr int64_t level_words(int64_t depth) { return (depth + 3) / 4; }

// A level a stands for scale * (a - zero).
struct LevelScale {
  float scale;
  int32_t zero;
};

// The rows of a matrix, or the pixels of images.
struct LevelRows {
  const float* words;  // level_words(depth) for each row
  LevelScale scale;
  const uint8_t* nan_marks = nullptr;  // null, or for each row whether it stands for NaN
};

// Weights that sum over `depth` channels for each of `taps` taps. A matrix has one tap.
struct LevelShape {
  int64_t columns, taps, depth;
  int64_t groups = 1;  // each has `depth` channels of its own, and its share of the columns
};

// Between the steps of a plan, activations lie in a *level buffer*: this header, their words, a line to spare
// for whole vectors to read, and their marks of NaN.
struct alignas(64) LevelBufferHeader {
  LevelScale scale;
  bool has_nan;
};
struct LevelBufferLayout {
  static constexpr int64_t header_floats = sizeof(LevelBufferHeader) / sizeof(float);

  NBLA_INLINE int64_t marks_offset() const { return 2 * header_floats + rows * level_words(depth); }
  NBLA_INLINE int64_t floats() const { return marks_offset() + level_words(rows); }
  NBLA_INLINE LevelRows rows_in(const float* buffer) const {
    const auto* header = reinterpret_cast<const LevelBufferHeader*>(buffer);
    const auto* marks = reinterpret_cast<const uint8_t*>(buffer + marks_offset());
    return {buffer + header_floats, header->scale, header->has_nan ? marks : nullptr};
  }

  int64_t rows, depth;
};

// Quantising and dequantising in one: step * clamp(rint(x / step), low, high).
struct LevelGrid {
  bool operator==(const LevelGrid&) const = default;

  float step = 0;  // zero for no rounding
  float low = 0, high = 0;
};
NBLA_KERNEL(round_to_grid, void(const float* x, int64_t count, const LevelGrid& grid, float* y));

// a = clamp(rint(x / divisor) + zero, 0, highest), which stands for scale * (a - zero).
struct LevelRule {
  float divisor, zero, highest, scale;
};
// x is dense: (rows, depth) if `plane` is 1, and otherwise (images, depth, plane) with a depth of 4 at most.
NBLA_KERNEL(quantize_to_levels, void(const float* x, const LevelBufferLayout& layout, int64_t plane,
                                     const LevelRule& rule, float* buffer));
NBLA_KERNEL(dequantize_levels, void(const float* buffer, const LevelBufferLayout& layout, float* y));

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
NBLA_KERNEL(level_panel_count, int64_t(const LevelShape& shape));
NBLA_KERNEL(plan_level_packing,
            LevelPacking(const LevelShape& shape, const LevelWeights& weights, int64_t* excess_ends));
// With null, the most that any weights take.
NBLA_KERNEL(level_packed_floats, int64_t(const LevelShape& shape, const LevelPacking* packing));
NBLA_KERNEL(pack_levels, void(const LevelShape& shape, const LevelWeights& weights,
                              const LevelPacking& packing, float* packed));

// What becomes of the sums. By default they are floats, and go through the epilogue.
struct LevelResults {
  bool are_integers = false;  // they are stored as int32, and nothing else applies
  // With a `last_grid` they are rounded to it, and stored in a level buffer. The epilogue then has no scale
  // or activation, and its addend is a level buffer too. A `first_grid` comes between the bias and the
  // addend. Steps are positive.
  LevelGrid first_grid = {}, last_grid = {};
};

// c is dense.
NBLA_KERNEL(level_gemm, void(const LevelShape& shape, int64_t rows, const LevelRows& a, const float* packed,
                             float* c, const LevelResults& results, const Epilogue& epilogue));
NBLA_KERNEL(level_convolution, void(const Conv& conv, const LevelRows& x, const float* packed, float* y,
                                    const LevelResults& results, const Epilogue& epilogue));

// The rest go from one level buffer to another, and keep each channel to itself.

// What each level becomes.
struct LevelTable {
  uint8_t levels[highest_byte + 1];
};
// `grid` is that of y, which may be x.
NBLA_KERNEL(look_up_levels, void(const float* x, const LevelBufferLayout& layout, const LevelTable& table,
                                 const LevelGrid& grid, float* y));

NBLA_KERNEL(level_depthwise_floats, int64_t(const LevelShape& shape));
NBLA_KERNEL(pack_level_depthwise, void(const LevelShape& shape, const LevelWeights& weights, float* packed));
// The epilogue has only a bias and a clamp.
NBLA_KERNEL(level_depthwise, void(const Conv& conv, const LevelRows& x, const float* packed, float* y,
                                  const LevelGrid& grid, const Epilogue& epilogue));
// `window` is a depthwise convolution of the pooling's geometry. Padding counts as the lowest level.
NBLA_KERNEL(level_max_pool, void(const Conv& window, const LevelRows& x, float* y));

}  // namespace nbla::kernels
