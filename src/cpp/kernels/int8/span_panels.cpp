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

// One span of one tap of a panel.
class SpanPacker {
 public:
  // `words` start as zeros.
  SpanPacker(const Int8Weights& weights, Range columns, int64_t tap, Range channels, WeightWord* words,
             int64_t word_count)
      : weights_(weights), columns_(columns), words_(words), word_count_(word_count) {
    for (int64_t group = 0, channel = channels.begin; channel < channels.end;
         ++group, channel += group_size) {
      for (int64_t j = 0; j < columns.size(); ++j) {
        const auto [levels, scale] = weights.find(weights.context, columns.begin + j, tap, channel);
        copy_group(levels, weights.level_stride, lesser(group_size, channels.end - channel), j,
                   words + group * words_in_group);
        group_scales_[group][j] = __builtin_bit_cast(float, uint32_t{scale} << 16);
      }
    }
  }

  void finish(SpanColumns& to) const {
    for (int v = 0; v * lanes < columns_.size(); ++v) {
      const Vec scale = least_scale(v);
      const Vec factor = weights_.factors ? Vec::load(weights_.factors + columns_.begin + v * lanes,
                                                      lesser(lanes, columns_.size() - v * lanes))
                                          : Vec(1);
      to.level_sums[v] = round_again(v, scale).raw;
      to.scales[v] = (scale * factor).raw;
    }
  }

 private:
  NBLA_INLINE void for_each_group(int v, auto visit) const {
    for (int64_t word = 0; word < word_count_; word += words_in_group) {
      visit(Range{word, lesser(word + words_in_group, word_count_)},
            Vec::load(group_scales_[word / words_in_group] + v * lanes));
    }
  }

  // With which the columns of vector v fit 8 bits. It is NaN if any group's is.
  Vec least_scale(int v) const {
    Vec least = 0;
    for_each_group(v, [&](Range group, Vec group_scale) {
      Ints low{}, high{};
      for (int64_t word = group.begin; word < group.end; ++word) {
        for (int i = 0; i < 4; ++i) {
          const Ints level = signed_byte(words_[word][v], i);
          low = level < low ? level : low;
          high = level > high ? level : high;
        }
      }
      const Vec used = at_least(to_floats(low) / INT8_MIN, to_floats(high) / INT8_MAX);
      least = max(least, used * abs(group_scale));
    });
    return least;
  }

  // Gives the sums of the new levels.
  Vec round_again(int v, Vec scale) const {
    Vec sum = 0;
    for_each_group(v, [&](Range group, Vec group_scale) {
      const Vec quotient = group_scale / scale;
      const Vec ratio = select(abs(quotient) <= __FLT_MAX__, quotient, 0);
      for (int64_t word = group.begin; word < group.end; ++word) {
        Bits bytes{};
        for (int i = 0; i < 4; ++i) {
          const Vec level = at_most(rint(to_floats(signed_byte(words_[word][v], i)) * ratio), INT8_MAX);
          bytes |= Bits(truncate_to_ints(level) & 0xff) << 8 * i;
          sum += level;
        }
        words_[word][v] = Ints(bytes);
      }
    });
    return sum;
  }

  const Int8Weights& weights_;
  const Range columns_;
  WeightWord* const words_;
  const int64_t word_count_;
  float group_scales_[longest_span / group_size][byte_panel_width] = {};
};

void pack_span_panel(const Int8Shape& shape, const Int8Weights& weights, Range columns, WeightWord* words) {
  const SpanRow row(shape.depth);
  for (int64_t tap = 0; tap < shape.taps; ++tap) {
    for (int64_t span = 0; span < row.spans; ++span) {
      const Range channels{span * row.length, lesser((span + 1) * row.length, shape.depth)};
      const int64_t count = row.words_of(span);
      __builtin_memset(words, 0, count * sizeof(WeightWord) + sizeof(SpanColumns));
      SpanPacker(weights, columns, tap, channels, words, count)
          .finish(*reinterpret_cast<SpanColumns*>(words + count));
      words += count + SpanColumns::words;
    }
  }
}

}  // namespace

int64_t span_packed_floats(const Int8Shape& shape) {
  const SpanPanels panels(shape);
  return panels.count * panels.size * byte_panel_width;
}

void pack_for_spans(const Int8Shape& shape, const Int8Weights& weights, float* packed) {
  const SpanPanels panels(shape);
  parallel_for(panels.count, 16 * panels.size * byte_panel_width, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      const Range columns{panel * byte_panel_width, lesser((panel + 1) * byte_panel_width, shape.columns)};
      pack_span_panel(shape, weights, columns, reinterpret_cast<WeightWord*>(packed) + panel * panels.size);
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
