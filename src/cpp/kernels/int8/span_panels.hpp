// The packed weights of products with long sums, and what else their kernels share.
#pragma once

#include "kernels/int8/byte_tile.hpp"
#include "kernels/spans.hpp"

namespace nbla::kernels::NBLA_ISA {

static_assert(span_unit % byte_panel_width == 0 && span_unit % group_size == 0);

// It follows the WeightWords of each span of each tap of a panel.
struct SpanColumns {
  static constexpr int64_t words = 2;

  Floats level_sums[byte_tile_vectors], scales[byte_tile_vectors];
};
static_assert(sizeof(SpanColumns) == SpanColumns::words * sizeof(WeightWord));

struct SpanPanels {
  NBLA_INLINE explicit SpanPanels(const Int8Shape& shape)
      : row(shape.depth),
        count(ceil_div(shape.columns, byte_panel_width)),
        size(shape.taps * (row.words + row.spans * SpanColumns::words)) {}

  SpanRow row;
  int64_t count;
  int64_t size;  // of one, in WeightWords
};

// Rounds one span of some rows, on this thread. `x` is the span's first element, and `levels` the first row.
void quantize_span(const float* x, int64_t x_stride, int64_t rows, int64_t depth, int64_t span,
                   float* levels);
// The same for all spans.
void quantize_spans(const float* x, int64_t x_stride, int64_t rows, int64_t depth, float* levels);

}  // namespace nbla::kernels::NBLA_ISA
