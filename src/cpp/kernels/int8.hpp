// Products and convolutions in 8-bit integers.
//
// Along the sum, weights and activations alike fall into groups of 32 levels with one scale. Two groups are
// multiplied exactly, in integers, and the groups' results are scaled and added as floats, in order. So a row
// of the result depends on that row of the activations alone, and has the same bits on any number of threads.
#pragma once

#include "kernels/convolution.hpp"
#include "kernels/range.hpp"

namespace nbla::kernels {

constexpr int64_t group_size = 32;

// Without a dot-product instruction, sums in 16 bits are twice as fast as sums in 32. A group makes two of
// them, each over a half: the pairs of levels with an even number, or those with an odd one. By the
// Cauchy-Schwarz inequality, such a sum is at most the product of the two halves' Euclidean norms.
NBLA_INLINE constexpr int half_of(int64_t level) { return level >> 1 & 1; }
constexpr int most_weight_norm = 208, most_activation_norm = 157;
static_assert(most_weight_norm * most_activation_norm <= INT16_MAX);
// Rounding moves each of the 16 levels of a half by at most 1/2, and so its norm by at most 2.
constexpr int norm_of_rounding = 2;
constexpr int most_level = 127;

// A group of activations. Weights are stored with 128 added, as the instructions want one operand unsigned,
// so sums start from -128 times the sum of the levels.
struct ActivationGroup {
  int32_t words[group_size / 4];  // four signed levels in each
  float scale;
  int32_t start;
  int32_t starts_of_halves;  // two of 16 bits, which wrap around
};
constexpr int64_t activation_group_floats = sizeof(ActivationGroup) / sizeof(float);

// Weights that sum over `depth` channels for each of `taps` taps. A matrix has one tap.
struct Int8Shape {
  int64_t columns, taps, depth;
};

// Whether a product gives the scores of a vocabulary.
NBLA_INLINE constexpr bool scores_words(const Int8Shape& shape) {
  constexpr int64_t least_words = 1 << 14, least_depth = 256, least_words_per_input = 6;
  return shape.taps == 1 && shape.depth >= least_depth &&
         shape.columns >= greater(least_words, least_words_per_input * shape.depth);
}

// Into how many groups each 32 activations are rounded. A second one holds what the first has lost. That is
// for the scores of a vocabulary: their inputs have outliers, no normalisation follows to even out the error,
// and a decoder's single row waits for the weights anyway.
NBLA_INLINE constexpr int activation_terms(const Int8Shape& shape) { return scores_words(shape) ? 2 : 1; }

// Each row of the dense matrix x gives terms * ceil(depth / 32) groups. A NaN or an infinity becomes its
// group's scale.
NBLA_KERNEL(quantize_rows,
            void(const float* x, int64_t rows, int64_t depth, int terms, ActivationGroup* groups));

// Where they are. Any levels will do, but beyond `most_weight_norm` the sums take 32 bits.
struct Int8Weights {
  struct Group {
    const int8_t* levels;
    uint16_t scale;  // the bits of a bfloat16
  };
  // The group that starts at that channel.
  Group (*find)(const void* context, int64_t column, int64_t tap, int64_t channel);
  const void* context;
  int64_t level_stride;
  const float* factors;  // null, or a further scale for each column
};

NBLA_KERNEL(int8_packed_floats, int64_t(const Int8Shape& shape));
NBLA_KERNEL(int8_pack, void(const Int8Shape& shape, const Int8Weights& weights, float* packed));

// c is dense.
NBLA_KERNEL(int8_gemm, void(const Int8Shape& shape, int64_t rows, const ActivationGroup* a,
                            const float* packed, float* c, const Epilogue& epilogue));
// For a convolution of one group. The rows of x are its pixels.
NBLA_KERNEL(int8_convolution, void(const Conv& conv, const ActivationGroup* x, const float* packed, float* y,
                                   const Epilogue& epilogue));

}  // namespace nbla::kernels
