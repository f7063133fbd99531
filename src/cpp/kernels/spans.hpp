// Products and convolutions in 8-bit integers with long sums, for processors with a dot-product instruction.
//
// A row of activations falls into *spans* of up to 512 unsigned levels, each with a scale and a zero point.
// Weights are signed levels, with a scale for each span of each column. A span's sum is exact, and the spans'
// results are scaled and added as floats, in order. So, as with groups, a row of the result depends on that
// row alone.
#pragma once

#include "kernels/int8.hpp"

namespace nbla::kernels {

// Every sum of a span is a whole number that a float holds.
constexpr int64_t longest_span = 512;
static_assert(longest_span * 255 * 128 <= 1 << 24);
// Spans start at multiples of this, and so at the start of a group and of any panel.
constexpr int64_t span_unit = 64;
// The kernel takes so many words of four levels at a time.
constexpr int64_t span_step = 2;

// A level stands for (level - zero) * scale. A NaN or an infinity becomes its span's scale.
struct SpanScale {
  float scale, zero;
};

// A row of activations is the words of its levels, and then a SpanScale for each span.
struct SpanRow {
  NBLA_INLINE explicit SpanRow(int64_t depth)
      : length(even_block(depth, longest_span, span_unit)),
        spans(ceil_div(depth, length)),
        words(round_up(ceil_div(depth, 4), span_step)),
        floats(scale_offset(spans)) {}

  NBLA_INLINE int64_t words_of(int64_t span) const { return lesser(length / 4, words - span * length / 4); }
  NBLA_INLINE int64_t scale_offset(int64_t span) const {
    return words + span * static_cast<int64_t>(sizeof(SpanScale) / sizeof(float));
  }

  int64_t length;  // of each span but the last
  int64_t spans, words;
  int64_t floats;  // of the whole
};

// Whether this processor can run the rest.
NBLA_KERNEL(has_span_kernels, bool());

// x is dense.
NBLA_KERNEL(quantize_to_spans, void(const float* x, int64_t rows, int64_t depth, float* levels));

// The groups of each span are rounded again, to one scale.
NBLA_KERNEL(span_packed_floats, int64_t(const Int8Shape& shape));
NBLA_KERNEL(pack_for_spans, void(const Int8Shape& shape, const Int8Weights& weights, float* packed));

struct SpanResult {
  float* floats;     // null, or dense
  float* levels;     // null, or what `quantize_to_spans` would make of the floats
  bool adds_levels;  // whether the epilogue's addend is in that form too
};

NBLA_KERNEL(span_gemm, void(const Int8Shape& shape, int64_t rows, const float* a, const float* packed,
                            SpanResult c, const Epilogue& epilogue));
// For a convolution of one group. The rows of x are its pixels.
NBLA_KERNEL(span_convolution, void(const Conv& conv, const float* x, const float* packed, SpanResult y,
                                   const Epilogue& epilogue));
// For a convolution of one group with few channels. x is floats, and each patch of it is rounded as one row.
// The weights were packed as a matrix, whose sum runs over the taps and, within each, the channels.
NBLA_KERNEL(span_patch_convolution, void(const Conv& conv, const float* x, const float* packed, SpanResult y,
                                         const Epilogue& epilogue));

}  // namespace nbla::kernels
