#include "kernels/int8/level_panels.hpp"

#include "core/thread_pool.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// 255 times this fits 16 bits.
constexpr int most_weight_sum = 128;

// One word of each column of a panel, with a lane for each level.
struct WideWord {
  NBLA_INLINE void narrow(IntsPair& words) const {
    for (int v = 0; v < int8_panel_vectors; ++v) {
      Bits bytes{};
      for (int i = 0; i < 4; ++i) bytes |= (Bits(levels[i][v]) & 0xff) << 8 * i;
      words[v] = Ints(bytes);
    }
  }

  IntsPair levels[4];
};

// What the weights of each sum of 16 bits may still add up to.
class Allowance {
 public:
  // Moves from `rest` to `taken` what is allowed, and says whether any is left.
  NBLA_INLINE bool take(WideWord& rest, WideWord& taken) {
    Ints left{};
    for (int i = 0; i < 4; ++i) {
      for (int v = 0; v < int8_panel_vectors; ++v) {
        Ints &up = positive_[half_of(i)][v], &down = negative_[half_of(i)][v];
        Ints level = rest.levels[i][v];
        level = level > most_weight_sum - up ? most_weight_sum - up : level;
        level = level < -most_weight_sum - down ? -most_weight_sum - down : level;
        up += level > 0 ? level : 0;
        down += level < 0 ? level : 0;
        taken.levels[i][v] = level;
        left |= rest.levels[i][v] -= level;
      }
    }
    return any(is_nonzero(left));
  }

 private:
  IntsPair positive_[2] = {}, negative_[2] = {};  // so far, in each half of a word
};

// The words of a row of activations that the groups of a panel's columns have.
Range words_of_panel(const LevelShape& shape, int64_t panel) {
  const int64_t group_columns = shape.columns / shape.groups, first = panel * int8_panel_width;
  const int64_t last = lesser(first + int8_panel_width, shape.columns) - 1;
  return {first / group_columns * shape.depth / 4, level_words((last / group_columns + 1) * shape.depth)};
}

class PanelReader {
 public:
  PanelReader(const LevelShape& shape, const LevelPanels& panels, const LevelWeights& weights, int64_t panel)
      : first_word(lesser(words_of_panel(shape, panel).begin, panels.row_words - panels.tap_words)),
        shape_(shape),
        weights_(weights),
        tap_words_(panels.tap_words),
        first_column_(panel * int8_panel_width),
        columns_(lesser(int8_panel_width, shape.columns - first_column_)) {
    for (int64_t j = 0; j < columns_; ++j) {
      zeros_[j] = static_cast<uint8_t>(column_scale(weights, first_column_ + j).zero);
      first_channels_[j] = (first_column_ + j) / (shape.columns / shape.groups) * shape.depth;
    }
  }

  // A column has its zero point for the channels that are not its own.
  NBLA_INLINE WideWord read(int64_t tap, int64_t word) const {
    using Bytes = int8_t __attribute__((vector_size(lanes)));
    const int64_t stride = weights_.column_stride, depth_stride = weights_.depth_stride;
    const uint8_t* const levels = weights_.levels + first_column_ * stride + tap;
    const uint8_t sign = weights_.is_signed ? 0 : 0x80;
    const bool is_whole = shape_.groups == 1 && columns_ == int8_panel_width;
    WideWord wide;
    for (int i = 0; i < 4; ++i) {
      const int64_t channel = 4 * (first_word + word) + i;
      uint8_t bytes[int8_panel_width] = {};
      if (is_whole && channel < shape_.depth && stride == 1) {
        for (int j = 0; j < int8_panel_width; ++j) bytes[j] = levels[channel * depth_stride + j] ^ sign;
      } else {
#pragma GCC unroll 1
        for (int64_t j = 0; j < columns_; ++j) {
          const int64_t own = channel - first_channels_[j];
          bytes[j] =
              own >= 0 && own < shape_.depth ? levels[own * depth_stride + j * stride] ^ sign : zeros_[j];
        }
      }
      for (int v = 0; v < int8_panel_vectors; ++v) {
        Bytes vector;
        __builtin_memcpy(&vector, bytes + v * lanes, lanes);
        wide.levels[i][v] = __builtin_convertvector(__builtin_convertvector(vector, HalfShorts), Ints);
      }
    }
    return wide;
  }

  // Gives the number of words of excess. It fills `columns`, the words after it and `excess`, unless null.
  int64_t split(int run, LevelColumns* columns = nullptr, ExcessWord* excess = nullptr) const {
    auto* words = columns ? reinterpret_cast<IntsPair*>(columns + 1) : nullptr;
    const bool keeps_all = has_vnni();
    int64_t count = 0;
    Allowance allowance;
    for (int32_t tap = 0; tap < shape_.taps; ++tap) {
      for (int32_t word = 0; word < tap_words_; ++word) {
        WideWord rest = read(tap, word), taken = rest;
        for (int v = 0; columns && v < int8_panel_vectors; ++v)
          columns->sums[v] += rest.levels[0][v] + rest.levels[1][v] + rest.levels[2][v] + rest.levels[3][v];
        if ((word & (run - 1)) == 0) allowance = {};
        bool has_rest = !keeps_all && allowance.take(rest, taken);
        if (words) taken.narrow(*words++);
        for (; has_rest; ++count) {
          has_rest = Allowance().take(rest, taken);
          if (!excess) continue;
          excess[count].tap = tap;
          excess[count].word = word;
          taken.narrow(excess[count].weights);
        }
      }
    }
    return count;
  }

  const int64_t first_word;

 private:
  using HalfShorts = int16_t __attribute__((vector_size(2 * lanes)));

  const LevelShape& shape_;
  const LevelWeights& weights_;
  int64_t tap_words_, first_column_, columns_;
  uint8_t zeros_[int8_panel_width];
  int64_t first_channels_[int8_panel_width];
};

// Judged on a few panels, in multiplications: a run takes one more than it has words. A word of excess takes
// two, and memory.
int fastest_run(const LevelShape& shape, const LevelWeights& weights) {
  constexpr int64_t samples = 4, cost_of_excess = 4;
  const LevelPanels panels(shape);
  int best = 1;
  int64_t least_cost = INT64_MAX;
  for (int run = 1; run <= longest_run && panels.tap_words % run == 0 && !has_vnni(); run *= 2) {
    int64_t cost = 0;
    for (int64_t panel = 0; panel < panels.count; panel += ceil_div(panels.count, samples)) {
      cost += shape.taps * panels.tap_words / run * (run + 1) +
              cost_of_excess * PanelReader(shape, panels, weights, panel).split(run);
    }
    if (cost < least_cost) best = run;
    least_cost = lesser(least_cost, cost);
  }
  return best;
}

}  // namespace

LevelPanels::LevelPanels(const LevelShape& shape)
    : count(ceil_div(shape.columns, int8_panel_width)),
      row_words(level_words(shape.groups * shape.depth)),
      tap_words(level_words(shape.depth)) {
  for (int64_t panel = 0; shape.groups > 1 && panel < count; ++panel)
    tap_words = greater(tap_words, words_of_panel(shape, panel).size());
  bytes = round_up(sizeof(LevelColumns) + shape.taps * tap_words * sizeof(IntsPair), alignof(LevelColumns));
}

int64_t level_panel_count(const LevelShape& shape) { return LevelPanels(shape).count; }

LevelPacking plan_level_packing(const LevelShape& shape, const LevelWeights& weights, int64_t* excess_ends) {
  const LevelPanels panels(shape);
  const int run = fastest_run(shape, weights);
  parallel_for(panels.count, 4 * panels.bytes, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel)
      excess_ends[panel] = has_vnni() ? 0 : PanelReader(shape, panels, weights, panel).split(run);
  });
  for (int64_t panel = 1; panel < panels.count; ++panel) excess_ends[panel] += excess_ends[panel - 1];
  return {run, excess_ends};
}

int64_t level_packed_floats(const LevelShape& shape, const LevelPacking* packing) {
  const LevelPanels panels(shape);
  const int64_t most_excess = 2 * panels.count * shape.taps * panels.tap_words;
  const int64_t excess = packing ? packing->excess_ends[panels.count - 1] : most_excess;
  return (panels.offset(panels.count) + excess * static_cast<int64_t>(sizeof(ExcessWord))) / 4;
}

void pack_levels(const LevelShape& shape, const LevelWeights& weights, const LevelPacking& packing,
                 float* packed) {
  const LevelPanels panels(shape);
  char* const bytes = reinterpret_cast<char*>(packed);
  auto* const excess = reinterpret_cast<ExcessWord*>(bytes + panels.offset(panels.count));
  *reinterpret_cast<LevelHeader*>(packed) = {packing.run};
  parallel_for(panels.count, 4 * panels.bytes, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      auto& columns = *reinterpret_cast<LevelColumns*>(bytes + panels.offset(panel)) = {};
      columns.first_excess = panel == 0 ? 0 : packing.excess_ends[panel - 1];
      columns.excess_end = packing.excess_ends[panel];
      for (int64_t j = 0; j < int8_panel_width; ++j) {
        const LevelScale own = column_scale(weights, lesser(panel * int8_panel_width + j, shape.columns - 1));
        columns.zeros[j / lanes][j % lanes] = own.zero;
        columns.scales[j / lanes][j % lanes] = own.scale;
      }
      const PanelReader reader(shape, panels, weights, panel);
      columns.first_word = reader.first_word;
      reader.split(packing.run, &columns, excess + columns.first_excess);
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
