// The packed form of a model's own levels: a header, the panels, and the excess of all of them.
#pragma once

#include "kernels/int8/dot.hpp"
#include "kernels/int8/panels.hpp"
#include "kernels/levels.hpp"

namespace nbla::kernels::NBLA_ISA {

constexpr int longest_run = 4;

struct alignas(line_bytes) LevelHeader {
  int run;
};

// A panel is this, and then an IntsPair for each word of each tap.
struct alignas(line_bytes) LevelColumns {
  IntsPair sums, zeros;  // of the signed levels
  Floats scales[int8_panel_vectors];
  int64_t first_excess, excess_end;
  int64_t first_word;  // of those that it reads in a row
};

struct ExcessWord {
  IntsPair weights;
  int32_t tap, word;
};

// In a convolution in groups, a panel sums over the channels of all groups that it has columns of. The
// weights between different groups are their zero points.
struct LevelPanels {
  explicit LevelPanels(const LevelShape& shape);

  // In bytes, from the start of the packed form. The excess is at offset(count).
  NBLA_INLINE int64_t offset(int64_t panel) const {
    return static_cast<int64_t>(sizeof(LevelHeader)) + panel * bytes;
  }

  int64_t count;
  int64_t row_words, tap_words;  // that a row of activations has, and that a panel reads of them
  int64_t bytes;                 // of one
};

// The zero point of a column's levels once they are signed, and its scale.
NBLA_INLINE LevelScale column_scale(const LevelWeights& weights, int64_t column) {
  const float zero = weights.zeros[column * weights.zero_stride] - (weights.is_signed ? 0 : 128);
  if (zero != zero) return {zero, 0};
  return {weights.scales[column * weights.scale_stride], static_cast<int32_t>(zero)};
}

}  // namespace nbla::kernels::NBLA_ISA
