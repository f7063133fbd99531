#include "kernels/int8/panels.hpp"

#include "core/thread_pool.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// Fills one column of `to`, which starts as zeros, and says whether the group's norms are within the bound.
bool place_group(Int8Weights::Group group, int64_t stride, int64_t count, int64_t column, WeightGroups& to) {
  const int64_t vector = column / lanes, lane = column % lanes;
  int squares[2] = {};
#pragma GCC unroll group_words
  for (int word = 0; word < group_words; ++word) {
    uint32_t bytes = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const int level = 4 * word + i < count ? group.levels[(4 * word + i) * stride] : 0;
      squares[half_of(i)] += level * level;
      bytes |= static_cast<uint32_t>(level + 128) << 8 * i;
    }
    to.words[word][vector][lane] = static_cast<int32_t>(bytes);
  }
  to.scales[lane] |= static_cast<int32_t>(uint32_t{group.scale} << 16 * vector);
  return greater(squares[0], squares[1]) <= most_weight_norm * most_weight_norm;
}

bool pack_panel(const Int8Shape& shape, const Int8Weights& weights, int64_t first, char* panel) {
  const int64_t columns = lesser(int8_panel_width, shape.columns - first);
  float* const factors = reinterpret_cast<float*>(panel);
  for (int64_t j = 0; j < int8_panel_width; ++j)
    factors[j] = weights.factors && j < columns ? weights.factors[first + j] : 1;
  auto* groups = reinterpret_cast<WeightGroups*>(panel + Int8Panels::factor_bytes);
  bool is_bounded = true;
  for (int64_t tap = 0; tap < shape.taps; ++tap) {
    for (int64_t channel = 0; channel < shape.depth; channel += group_size, ++groups) {
      __builtin_memset(groups, 0, sizeof *groups);
      for (int64_t j = 0; j < columns; ++j) {
        is_bounded &= place_group(weights.find(weights.context, first + j, tap, channel),
                                  weights.level_stride, shape.depth - channel, j, *groups);
      }
    }
  }
  return is_bounded;
}

}  // namespace

int64_t int8_packed_floats(const Int8Shape& shape) {
  const Int8Panels panels(shape);
  return panels.offset(panels.count) / 4;
}

void int8_pack(const Int8Shape& shape, const Int8Weights& weights, float* packed) {
  const Int8Panels panels(shape);
  __builtin_memset(packed, 0, sizeof(Int8Header));
  bool& is_bounded = reinterpret_cast<Int8Header*>(packed)->is_bounded;
  is_bounded = true;
  parallel_for(panels.count, 4 * panels.bytes, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      if (!pack_panel(shape, weights, panel * int8_panel_width,
                      reinterpret_cast<char*>(packed) + panels.offset(panel)))
        __atomic_store_n(&is_bounded, false, __ATOMIC_RELAXED);
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
