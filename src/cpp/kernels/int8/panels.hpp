// The packed form of 8-bit weights: a header, then for each panel of columns its factors and its groups.
#pragma once

#include "kernels/gemm/weight_panels.hpp"
#include "kernels/int8.hpp"

namespace nbla::kernels::NBLA_ISA {

constexpr int int8_panel_vectors = 2;
constexpr int64_t int8_panel_width = int8_panel_vectors * lanes;
constexpr int group_words = group_size / 4;

struct alignas(line_bytes) Int8Header {
  bool is_bounded;  // by `most_weight_norm`
};

// One group of each column of a panel.
struct WeightGroups {
  Ints words[group_words][int8_panel_vectors];  // four levels in each lane, with 128 added
  Ints scales;                                  // a pair of vectors of bfloat16
};

struct Int8Panels {
  NBLA_INLINE explicit Int8Panels(const Int8Shape& shape)
      : count(ceil_div(shape.columns, int8_panel_width)),
        tap_groups(ceil_div(shape.depth, group_size)),
        bytes(factor_bytes + shape.taps * tap_groups * static_cast<int64_t>(sizeof(WeightGroups))) {}

  static constexpr int64_t factor_bytes = 4 * int8_panel_width;

  // In bytes, from the start of the packed form.
  NBLA_INLINE int64_t offset(int64_t panel) const {
    return static_cast<int64_t>(sizeof(Int8Header)) + panel * bytes;
  }

  int64_t count, tap_groups;
  int64_t bytes;  // of one
};

}  // namespace nbla::kernels::NBLA_ISA
