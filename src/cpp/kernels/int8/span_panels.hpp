// The packed weights of products with long sums, and what else their kernels share.
#pragma once

#include "kernels/int8/byte_tile.hpp"
#include "kernels/spans.hpp"

namespace nbla::kernels::NBLA_ISA {

static_assert(span_unit % byte_panel_width == 0 && span_unit % group_size == 0);

// For each span of each tap, a panel has its WeightWords and then the sums of their levels. The columns'
// scales come last. Sums and scales are floats, and each take the room of a WeightWord.
struct SpanPanels {
  NBLA_INLINE explicit SpanPanels(const Int8Shape& shape)
      : row(shape.depth),
        count(ceil_div(shape.columns, byte_panel_width)),
        size(shape.taps * (row.words + row.spans) + 1) {}

  SpanRow row;
  int64_t count;
  int64_t size;  // of one, in WeightWords
};

// Rounds one span of some rows, on this thread. `x` is the span's first element, and `levels` the first row.
void quantize_span(const float* x, int64_t x_stride, int64_t rows, int64_t depth, int64_t span,
                   float* levels);

}  // namespace nbla::kernels::NBLA_ISA
