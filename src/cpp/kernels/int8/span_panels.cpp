#include "kernels/int8/span_panels.hpp"

#include "core/thread_pool.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int64_t words_in_group = group_size / 4;

NBLA_INLINE Ints signed_byte(Ints words, int index) { return Ints(Bits(words) << (24 - 8 * index)) >> 24; }

// Copies a group's levels into one column of `words`, which start as zeros.
void copy_group(const int8_t* levels, int64_t stride, int64_t count, int64_t column, WeightWord* words) {
  int8_t* const bytes = reinterpret_cast<int8_t*>(words) + 4 * column;
  if (stride == 1 && count == group_size) {
    for (int64_t word = 0; word < words_in_group; ++word)
      __builtin_memcpy(bytes + word * sizeof(WeightWord), levels + 4 * word, 4);
    return;
  }
#pragma GCC unroll group_size
  for (int64_t k = 0; k < group_size; ++k) {
    if (k < count) bytes[k / 4 * sizeof(WeightWord) + k % 4] = levels[k * stride];
  }
}

class PanelPacker {
 public:
  PanelPacker(const Int8Shape& shape, const Int8Weights& weights)
      : shape_(shape),
        weights_(weights),
        panels_(shape),
        group_scales_(sizeof(WeightWord) * shape.taps * ceil_div(shape.depth, group_size)) {}

  void pack(int64_t first_column, WeightWord* panel) const {
    const int64_t columns = lesser(byte_panel_width, shape_.columns - first_column);
    __builtin_memset(panel, 0, panels_.size * sizeof(WeightWord));
    for_each_group(panel, [&](const Group& group) {
      __builtin_memset(group.scales, 0, sizeof(WeightWord));
      for (int64_t j = 0; j < columns; ++j) {
        const auto [levels, scale] =
            weights_.find(weights_.context, first_column + j, group.tap, group.channel);
        copy_group(levels, weights_.level_stride, lesser(group_size, shape_.depth - group.channel), j,
                   group.words);
        group.scales[j] = __builtin_bit_cast(float, uint32_t{scale} << 16);
      }
    });
    for (int v = 0; v * lanes < columns; ++v) {
      const Vec scale = least_scale(panel, v);
      round_again(panel, v, scale);
      const Vec factor = weights_.factors ? Vec::load(weights_.factors + first_column + v * lanes,
                                                      lesser(lanes, columns - v * lanes))
                                          : Vec(1);
      panel[panels_.size - 1][v] = to_bits(scale * span_scale_shift * factor);
    }
  }

 private:
  struct Group {
    int64_t tap, channel;
    WeightWord* words;
    int64_t word_count;
    WeightWord* span_sums;
    float* scales;  // of each column
  };

  NBLA_INLINE void for_each_group(WeightWord* panel, auto visit) const {
    const SpanRow& row = panels_.row;
    float* scales = group_scales_.as<float>();
    for (int64_t tap = 0; tap < shape_.taps; ++tap) {
      for (int64_t first = 0; first < row.words; first += row.length / 4) {
        const int64_t words = lesser(row.length / 4, row.words - first);
        for (int64_t word = 0; word < words; word += words_in_group, scales += byte_panel_width) {
          visit(Group{tap, 4 * (first + word), panel + word, lesser(words_in_group, words - word),
                      panel + words, scales});
        }
        panel += words + 1;
      }
    }
  }

  // With which the columns of vector v fit 8 bits. It is NaN if any group's is.
  Vec least_scale(WeightWord* panel, int v) const {
    Vec least = 0;
    for_each_group(panel, [&](const Group& group) {
      Ints low{}, high{};
      for (int64_t word = 0; word < group.word_count; ++word) {
        for (int i = 0; i < 4; ++i) {
          const Ints level = signed_byte(group.words[word][v], i);
          low = level < low ? level : low;
          high = level > high ? level : high;
        }
      }
      const Vec used = at_least(to_floats(low) / INT8_MIN, to_floats(high) / INT8_MAX);
      least = max(least, used * abs(Vec::load(group.scales + v * lanes)));
    });
    return least;
  }

  void round_again(WeightWord* panel, int v, Vec scale) const {
    for_each_group(panel, [&](const Group& group) {
      const Vec quotient = Vec::load(group.scales + v * lanes) / scale;
      const Vec ratio = select(abs(quotient) <= __FLT_MAX__, quotient, 0);
      Vec sum = from_bits((*group.span_sums)[v]);
      for (int64_t word = 0; word < group.word_count; ++word) {
        Bits bytes{};
        for (int i = 0; i < 4; ++i) {
          const Vec level = at_most(rint(to_floats(signed_byte(group.words[word][v], i)) * ratio), INT8_MAX);
          bytes |= Bits(truncate_to_ints(level) & 0xff) << 8 * i;
          sum += level;
        }
        group.words[word][v] = Ints(bytes);
      }
      (*group.span_sums)[v] = to_bits(sum);
    });
  }

  const Int8Shape& shape_;
  const Int8Weights& weights_;
  const SpanPanels panels_;
  const Scratch group_scales_;
};

}  // namespace

int64_t span_packed_floats(const Int8Shape& shape) {
  const SpanPanels panels(shape);
  return panels.count * panels.size * byte_panel_width;
}

void pack_for_spans(const Int8Shape& shape, const Int8Weights& weights, float* packed) {
  const SpanPanels panels(shape);
  parallel_for(panels.count, 16 * panels.size * byte_panel_width, [&](int64_t begin, int64_t end) {
    const PanelPacker packer(shape, weights);
    for (int64_t panel = begin; panel < end; ++panel)
      packer.pack(panel * byte_panel_width, reinterpret_cast<WeightWord*>(packed) + panel * panels.size);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
