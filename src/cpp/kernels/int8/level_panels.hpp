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
};

struct ExcessWord {
  IntsPair weights;
  int32_t tap, word;
};

struct LevelPanels {
  NBLA_INLINE explicit LevelPanels(const Int8Shape& shape)
      : count(ceil_div(shape.columns, int8_panel_width)),
        tap_words(level_words(shape.depth)),
        bytes(static_cast<int64_t>(sizeof(LevelColumns) + shape.taps * tap_words * sizeof(IntsPair))) {}

  // In bytes, from the start of the packed form. The excess is at offset(count).
  NBLA_INLINE int64_t offset(int64_t panel) const {
    return static_cast<int64_t>(sizeof(LevelHeader)) + panel * bytes;
  }

  int64_t count, tap_words;
  int64_t bytes;  // of one
};

// Adding zero leaves no negative one, which integers do not have.
NBLA_INLINE Vec on_grid(Vec x, const LevelGrid& grid) {
  return (at_most(at_least(rint(x / grid.step), grid.low), grid.high) + 0) * grid.step;
}

}  // namespace nbla::kernels::NBLA_ISA
