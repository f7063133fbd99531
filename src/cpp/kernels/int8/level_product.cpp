// The micro-kernel of products of a model's own levels, and the loops that cover a result with its tiles.
#include "core/algorithm_note.hpp"
#include "kernels/convolution/geometry.hpp"
#include "kernels/gemm/tasks.hpp"
#include "kernels/int8/level_panels.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int most_tile_rows = 6, most_streams = 6;
constexpr int64_t band_rows = row_unit, most_band_rows = 2 * band_rows, tap_stride = most_band_rows + lanes;
// In place of the length of a run: each word takes one instruction, with sums of 32 bits.
constexpr int by_vnni = 0;
template <int run>
constexpr int words_in = run == by_vnni ? 1 : run;

// Some rows and a panel, through the whole depth. A single row takes several panels at once.
struct LevelTile {
  int64_t taps, tap_words;
  const float* const* rows;  // the words of row i for tap t start at rows[t * tap_stride + i]
  const char* panel;
  int64_t streams, stream_bytes;
  const ExcessWord* excess;
  int64_t ahead, ahead_step;  // for each run it fetches a line of the next panel, and moves on
};

NBLA_INLINE Ints word_at(const float* row, int64_t word) {
  return broadcast(*reinterpret_cast<const int32_t*>(row + word));
}

template <int run, int rows>
NBLA_INLINE void add_run(IntsPair* totals, const float* const* a, int64_t first, const IntsPair* weights) {
  IntsPair sums[rows];
#pragma GCC unroll longest_run
  for (int word = 0; word < words_in<run>; ++word) {
    const IntsPair w = {weights[word][0], weights[word][1]};
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      const Ints levels = word_at(a[r], first + word);
#pragma GCC unroll 2
      for (int v = 0; v < int8_panel_vectors; ++v) {
        if constexpr (run == by_vnni) {
          add_by_vnni(totals[r][v], levels, w[v]);
        } else {
          const UnsignedShorts products = UnsignedShorts(multiply_byte_pairs(levels, w[v]));
          sums[r][v] = Ints(word == 0 ? products : UnsignedShorts(sums[r][v]) + products);
        }
      }
      if constexpr (run != by_vnni) {
        keep_in_registers(sums[r]);
        if (word + 1 < run) continue;
        totals[r][0] += ShortDot::total(sums[r][0]);
        totals[r][1] += ShortDot::total(sums[r][1]);
      }
    }
  }
}

template <int rows>
NBLA_INLINE void add_excess(const LevelTile& tile, const char* panel, IntsPair* totals) {
  const auto& columns = *reinterpret_cast<const LevelColumns*>(panel);
  for (int64_t i = columns.first_excess; i < columns.excess_end; ++i) {
    const ExcessWord& excess = tile.excess[i];
    add_run<1, rows>(totals, tile.rows + excess.tap * tap_stride, excess.word, &excess.weights);
  }
}

// Gives the sums of a w, for each row.
template <int run, int rows>
void multiply_level_tile(const LevelTile& __restrict tile, IntsPair* __restrict results) {
  constexpr int step = words_in<run>;
  IntsPair totals[rows] = {};
  const auto* weights = reinterpret_cast<const IntsPair*>(tile.panel + sizeof(LevelColumns));
  uintptr_t ahead = reinterpret_cast<uintptr_t>(tile.panel) + tile.ahead;
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const float* a[rows];
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) a[r] = tile.rows[tap * tap_stride + r];
    for (int64_t word = 0; word < tile.tap_words; word += step, weights += step, ahead += tile.ahead_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      add_run<run, rows>(totals, a, word, weights);
    }
  }
  if (run != by_vnni) add_excess<rows>(tile, tile.panel, totals);
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r) {
    results[r][0] = totals[r][0];
    results[r][1] = totals[r][1];
  }
}

// The same for one row, and each stream.
template <int run>
void multiply_level_streams(const LevelTile& __restrict tile, IntsPair* __restrict results) {
  constexpr int step = words_in<run>;
  __builtin_memset(results, 0, most_streams * sizeof(IntsPair));
  const char* weights = tile.panel + sizeof(LevelColumns);
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    for (int64_t word = 0; word < tile.tap_words; word += step, weights += step * sizeof(IntsPair)) {
#pragma GCC unroll 1
      for (int64_t s = 0; s < tile.streams; ++s) {
        add_run<run, 1>(results + s, tile.rows + tap * tap_stride, word,
                        reinterpret_cast<const IntsPair*>(weights + s * tile.stream_bytes));
      }
    }
  }
  for (int64_t s = 0; s < tile.streams; ++s)
    add_excess<1>(tile, tile.panel + s * tile.stream_bytes, results + s);
}

struct LevelKernels {
  const char* name;
  void (*of_height[most_tile_rows])(const LevelTile&, IntsPair*);  // from 1 on
};

template <int run>
constexpr LevelKernels kernels_of{
    run == by_vnni ? "levels_vnni" : "levels_short",
    {multiply_level_streams<run>, multiply_level_tile<run, 2>, multiply_level_tile<run, 3>,
     multiply_level_tile<run, 4>, multiply_level_tile<run, 5>, multiply_level_tile<run, 6>}};

const LevelKernels& kernels_for(const float* packed) {
#if defined(__AVX2__)
  if (has_vnni()) return kernels_of<by_vnni>;
#endif
  const int run = reinterpret_cast<const LevelHeader*>(packed)->run;
  return run == 1 ? kernels_of<1> : run == 2 ? kernels_of<2> : kernels_of<longest_run>;
}

// Fills the table of a tile's `rows`, for a range of rows.
using PointAtLevels = FunctionRef<void(Range rows, const float* padding, const float** table)>;

class LevelProduct {
 public:
  LevelProduct(const Int8Shape& shape, const float* a, const float* packed, float* c,
               const LevelResults& results, const Epilogue& epilogue)
      : shape_(shape),
        panels_(shape),
        kernels_(kernels_for(packed)),
        activations_(end_of(a)),
        packed_(reinterpret_cast<const char*>(packed)),
        c_(c),
        results_(results),
        epilogue_(epilogue) {}

  void run(int64_t rows, PointAtLevels point_at_rows) const {
    note_algorithm(kernels_.name);
    // The panels that several bands of rows use take less than half of the second cache.
    const int64_t most_panels =
        rows <= most_band_rows ? panels_.count : greater(4 * l2_floats() * 3 / 8 / panels_.bytes, 1);
    constexpr int64_t speedup = 2;  // roughly, over floats
    for_each_rectangle(
        {.count = 1,
         .rows = rows,
         .columns = shape_.columns,
         .depth = ceil_div(shape_.taps * shape_.depth, speedup),
         .column_unit = int8_panel_width,
         .most_columns = most_panels * int8_panel_width},
        [&](int64_t, Range part, Range columns) { run_rectangle(part, columns, point_at_rows); });
  }

 private:
  const LevelRowEnd& end_of(const float* row) const {
    return *reinterpret_cast<const LevelRowEnd*>(row + panels_.tap_words);
  }

  void run_rectangle(Range rows, Range columns, PointAtLevels point_at_rows) const {
    const Scratch padding(4 * level_row_floats(shape_.depth)),
        table(sizeof(float*) * shape_.taps * tap_stride);
    __builtin_memset(padding.as<char>(), static_cast<int>(activations_.zero), 4 * panels_.tap_words);
    *reinterpret_cast<LevelRowEnd*>(padding.as<float>() + panels_.tap_words) = {};
    for (Range band{rows.begin, rows.begin}; band.end < rows.end;) {
      band = {band.end, rows.end - band.end <= most_band_rows ? rows.end : band.end + band_rows};
      point_at_rows(band, padding.as<float>(), table.as<const float*>());
      run_band(band, columns, table.as<const float*>(), band.begin == rows.begin);
      activate(epilogue_, c_ + band.begin * shape_.columns + columns.begin, band.size(), columns.size(),
               shape_.columns);
    }
  }

  // A band of rows crosses all the panels before the next one starts. The first finds them in memory.
  void run_band(Range band, Range columns, const float* const* table, bool is_first) const {
    float row_sums[most_band_rows] = {};
    for (int64_t tap = 0; tap < shape_.taps; ++tap) {
      for (int64_t r = 0; r < band.size(); ++r) row_sums[r] += end_of(table[tap * tap_stride + r]).sum;
    }
    const int64_t tiles = ceil_div(band.size(), most_tile_rows);
    const int64_t height = band.size() / tiles, higher_tiles = band.size() % tiles;
    const int64_t runs = shape_.taps * panels_.tap_words / reinterpret_cast<const LevelHeader*>(packed_)->run;
    const PanelStreams streams(ceil_div(columns.size(), int8_panel_width),
                               band.size() == 1 ? most_streams : 1);
    LevelTile tile{};
    tile.taps = shape_.taps;
    tile.tap_words = panels_.tap_words;
    tile.stream_bytes = streams.length * panels_.bytes;
    tile.excess = reinterpret_cast<const ExcessWord*>(packed_ + panels_.offset(panels_.count));
    tile.ahead_step = is_first ? ceil_div(panels_.bytes, tiles * runs) : 0;
    IntsPair sums[most_band_rows + most_streams];
    for (int64_t step = 0; step < streams.length; ++step) {
      const int64_t panel = columns.begin / int8_panel_width + step;
      tile.streams = band.size() == 1 ? streams.count_at(step) : 1;
      tile.panel = packed_ + panels_.offset(panel);
      tile.ahead = is_first ? panels_.bytes : 0;
      for (int64_t t = 0, row = 0; t < tiles; ++t, tile.ahead += runs * tile.ahead_step) {
        const int64_t rows = height + (t < higher_tiles);
        tile.rows = table + row;
        kernels_.of_height[rows - 1](tile, sums + row);
        row += rows;
      }
      for (int64_t s = 0; s < tile.streams; ++s) finish(band, panel + s * streams.length, sums + s, row_sums);
    }
  }

  void finish(Range band, int64_t panel, const IntsPair* sums, const float* row_sums) const {
    const int64_t first = panel * int8_panel_width;
    if (first + int8_panel_width <= shape_.columns)
      return finish(band, panel, sums, row_sums, int8_panel_width);
    finish(band, panel, sums, row_sums, shape_.columns - first);
  }

  // The sum of (a - a0) (w - w0) is that of a w, less a0 times that of w, less w0 times that of a - a0.
  NBLA_INLINE void finish(Range band, int64_t panel, const IntsPair* sums, const float* row_sums,
                          int64_t width) const {
    const auto& columns = *reinterpret_cast<const LevelColumns*>(packed_ + panels_.offset(panel));
    const Epilogue epilogue = epilogue_;  // copies, which no store can change
    const LevelResults results = results_;
    const int64_t stride = shape_.columns;
    float* const c = c_;
#pragma GCC unroll 2
    for (int v = 0; v < int8_panel_vectors; ++v) {
      if (v * lanes >= width) break;
      const int64_t column = panel * int8_panel_width + v * lanes, count = lesser(lanes, width - v * lanes);
      const Bits start = Bits(columns.sums[v]) * static_cast<uint32_t>(activations_.zero);
      const bool has_zeros = any(is_nonzero(columns.zeros[v]));
      const Vec scale = Vec(columns.scales[v]) * activations_.scale;
      const Vec bias = epilogue.bias ? Vec::load(epilogue.bias + column, count) : Vec(0);
      for (int64_t r = 0, offset = band.begin * stride + column; r < band.size(); ++r, offset += stride) {
        Bits sum = Bits(sums[r][v]) - start;
        if (has_zeros) sum -= Bits(columns.zeros[v]) * Bits(truncate_to_ints(row_sums[r]));
        if (results.are_integers) {
          from_bits(Ints(sum)).store(c + offset, count);
          continue;
        }
        Vec y = fma(to_floats(Ints(sum)) * scale, epilogue.scale, bias);
        if (row_sums[r] != row_sums[r]) [[unlikely]]
          y = row_sums[r];
        if (results.after_bias.step != 0) y = on_grid(y, results.after_bias);
        if (epilogue.addend) y += Vec::load(epilogue.addend + offset, count);
        y = at_most(at_least(y, epilogue.low), epilogue.high);
        if (results.after_clamp.step != 0) y = on_grid(y, results.after_clamp);
        y.store(c + offset, count);
      }
    }
  }

  Int8Shape shape_;
  LevelPanels panels_;
  const LevelKernels& kernels_;
  LevelRowEnd activations_;
  const char* packed_;
  float* c_;
  const LevelResults& results_;
  const Epilogue& epilogue_;
};

}  // namespace

void level_gemm(const Int8Shape& shape, int64_t rows, const float* a, const float* packed, float* c,
                const LevelResults& results, const Epilogue& epilogue) {
  LevelProduct(shape, a, packed, c, results, epilogue)
      .run(rows, [&](Range band, const float*, const float** table) {
        for (int64_t row = band.begin; row < band.end; ++row)
          *table++ = a + row * level_row_floats(shape.depth);
      });
}

void level_convolution(const Conv& conv, const float* x, const float* packed, float* y,
                       const LevelResults& results, const Epilogue& epilogue) {
  const Mapping mapping(conv, ConvPass::forward);
  const Phase phase = mapping.phase(0);
  LevelProduct({conv.out_channels, mapping.taps, conv.in_channels}, x, packed, y, results, epilogue)
      .run(conv.batch * phase.pixels(), [&](Range band, const float* padding, const float** table) {
        point_at_sources(phase, band, x, level_row_floats(conv.in_channels), padding, table, tap_stride);
      });
}

}  // namespace nbla::kernels::NBLA_ISA
