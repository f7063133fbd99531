// The loops that cover a product of levels with tiles, and what becomes of a tile's sums.
#include "core/algorithm_note.hpp"
#include "kernels/convolution/geometry.hpp"
#include "kernels/gemm/tasks.hpp"
#include "kernels/int8/level_tiles.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// A band is high enough for the next block's weights to arrive from memory while it crosses one block.
constexpr int64_t least_band_rows = row_unit, most_band_rows = 4 * row_unit;
constexpr int most_stream_blocks = 3;

// Rows of the result that cross all the blocks of a task before the next ones start.
struct LevelBand {
  Range rows;
  LevelSources sources;
  float scales[most_band_rows];  // NaN for a row that reads one
};

// What a band needs of one block of columns.
struct LevelBlock {
  const LevelColumns& columns(int p) const { return *reinterpret_cast<const LevelColumns*>(panels[p]); }

  int64_t column, width;
  int panel_count;
  const char* panels[block_panels];
  bool has_zeros;  // whether any weights have a zero point
  BlockSums starts;
  Vec scales[block_vectors], biases[block_vectors];
  // For each panel, the rows' sums of a - a0 over its words. They are kept while `summed_from` is its first.
  int64_t summed_from[block_panels] = {-1, -1};
  int32_t row_sums[block_panels][most_band_rows];
};

int32_t sum_of_levels(const LevelSources& sources, int64_t row, int64_t first_word, int64_t words) {
  Bits sums{};
  for (int64_t tap = 0; tap < sources.taps; ++tap) {
    const float* const from = sources.rows[tap * sources.tap_stride + row] + first_word;
    for_each_vector(words, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
      const BytePairs bytes = BytePairs::of_unsigned(to_bits(Vec::load(from + i, used)));
      sums += Bits(multiply_pairs(bytes.lower + bytes.upper, Shorts{} + 1));
    });
  }
  uint32_t sum = 0;
  for (int lane = 0; lane < lanes; ++lane) sum += sums[lane];
  return static_cast<int32_t>(sum);
}

// Fills the table of a band's sources.
using PointAtLevels = FunctionRef<void(Range rows, const LevelSources& sources)>;

class LevelMultiplication {
 public:
  LevelMultiplication(const LevelShape& shape, int64_t rows, const LevelRows& a, const float* packed,
                      float* c, const LevelResults& results, const Epilogue& epilogue)
      : shape_(shape),
        rows_(rows),
        panels_(shape),
        kernels_(level_kernels_for(packed)),
        a_(a),
        packed_(reinterpret_cast<const char*>(packed)),
        c_(c),
        results_(results),
        epilogue_(epilogue),
        gives_levels_(results.last_grid.step != 0),
        writer_(c, {rows, shape.columns}),
        rounding_(0, 0, 0) {
    if (!gives_levels_) return;
    if (epilogue.addend) {
      addend_ = LevelBufferLayout{rows, shape.columns}.rows_in(epilogue.addend);
      addend_factor_ = addend_.scale.scale / results.last_grid.step;
    }
    if (results.first_grid.step != 0) factor_ = results.first_grid.step / results.last_grid.step;
    writer_.begin(scale_of_grid(results.last_grid), epilogue.addend == c);
    rounding_ = {results.last_grid, epilogue};
  }

  void run(PointAtLevels point_at_rows) const {
    note_algorithm(kernels_.name);
    // The panels that several bands of rows use take less than half of the second cache.
    const int64_t most_panels =
        rows_ <= band_rows() ? panels_.count : 4 * l2_floats() * 3 / 8 / panels_.bytes;
    constexpr int64_t speedup = 2;  // roughly, over floats
    for_each_rectangle(
        {.count = 1,
         .rows = rows_,
         .columns = shape_.columns,
         .depth = ceil_div(4 * shape_.taps * panels_.tap_words, speedup),
         .column_unit = block_width,
         .most_columns = round_up(greater(most_panels, 1), block_panels) * int8_panel_width},
        [&](int64_t, Range rows, Range columns) { run_rectangle(rows, columns, point_at_rows); });
  }

 private:
  // The activations of a band take a quarter of the second cache at most.
  int64_t band_rows() const {
    return bounded(l2_floats() / 4 / panels_.row_words, least_band_rows, most_band_rows) / row_unit *
           row_unit;
  }

  void run_rectangle(Range rows, Range columns, PointAtLevels point_at_rows) const {
    const int64_t height = even_block(rows.size(), band_rows(), byte_tile_rows), tap_stride = height + lanes;
    const Scratch padding(4 * panels_.row_words), table(sizeof(float*) * shape_.taps * tap_stride);
    __builtin_memset(padding.as<char>(), a_.scale.zero, 4 * panels_.row_words);
    LevelBand band;
    band.sources = {table.as<const float*>(), shape_.taps, tap_stride, padding.as<float>()};
    for (int64_t first = rows.begin; first < rows.end; first += height) {
      band.rows = {first, lesser(first + height, rows.end)};
      point_at_rows(band.rows, band.sources);
      find_scales(band);
      band.rows.size() == 1 ? run_row(band, columns) : run_band(band, columns, first == rows.begin);
      activate(epilogue_, c_ + first * shape_.columns + columns.begin, band.rows.size(), columns.size(),
               shape_.columns);
    }
  }

  void find_scales(LevelBand& band) const {
    for (float& scale : band.scales) scale = a_.scale.scale;
    if (!a_.nan_marks && !addend_.nan_marks) return;
    for (int64_t r = 0, row = band.rows.begin; row < band.rows.end; ++r, ++row) {
      const bool adds_nan = addend_.nan_marks && __atomic_load_n(addend_.nan_marks + row, __ATOMIC_RELAXED);
      if (!adds_nan && !band.sources.reads_nan(a_, panels_.row_words, r)) continue;
      band.scales[r] = __builtin_nanf("");
      if (gives_levels_) writer_.mark_nan(row);
    }
  }

  LevelTile first_tile(const LevelBand& band) const {
    LevelTile tile{};
    tile.sources = band.sources;
    tile.tap_words = panels_.tap_words;
    tile.panel_bytes = panels_.bytes;
    tile.excess = reinterpret_cast<const ExcessWord*>(packed_ + panels_.offset(panels_.count));
    return tile;
  }

  // The first band finds the weights in memory, so its tiles fetch the next block between them.
  void run_band(const LevelBand& band, Range columns, bool is_first) const {
    const int64_t tiles = ceil_div(band.rows.size(), byte_tile_rows);
    const int64_t height = band.rows.size() / tiles, higher_tiles = band.rows.size() % tiles;
    const int64_t runs = shape_.taps * panels_.tap_words / kernels_.run;
    LevelTile tile = first_tile(band);
    tile.ahead_step = is_first ? ceil_div(panels_.bytes, tiles * runs) : 0;
    LevelBlock block;
    for (int64_t column = columns.begin; column < columns.end; column += block_width) {
      enter_block(band, column, block);
      const bool at_once = kernels_.of_block[0] && block.panel_count == block_panels &&
                           block.columns(0).first_word == block.columns(1).first_word;
      tile.ahead = is_first ? block_panels * panels_.bytes : 0;
      for (int64_t t = 0, row = 0; t < tiles; ++t, tile.ahead += runs * tile.ahead_step) {
        const Range rows{row, row + height + (t < higher_tiles)};
        tile.sources.rows = band.sources.rows + row;
        fetch_results(band, rows, block);
        BlockSums sums[byte_tile_rows];
        for (int p = 0; p < (at_once ? 1 : block.panel_count); ++p) {
          tile.panel = block.panels[p];
          tile.starts = block.starts + p;
          (at_once ? kernels_.of_block : kernels_.of_panel)[rows.size() - 2](tile, sums[0] + p);
        }
        finish(band, rows, block, sums);
        row = rows.end;
      }
    }
  }

  void run_row(const LevelBand& band, Range columns) const {
    const PanelStreams streams(ceil_div(columns.size(), block_width), most_stream_blocks);
    const LevelTile tile = first_tile(band);
    LevelBlock blocks[most_stream_blocks];
    for (int64_t step = 0; step < streams.length; ++step) {
      BlockSums sums[most_stream_blocks];
      const char* panels[most_stream_blocks * block_panels];
      const int64_t count = streams.count_at(step);
      int64_t panel_count = 0;  // only the last block can lack a panel
      for (int64_t s = 0; s < count; ++s) {
        enter_block(band, columns.begin + (step + s * streams.length) * block_width, blocks[s]);
        __builtin_memcpy(sums[s], blocks[s].starts, sizeof(BlockSums));
        for (int p = 0; p < blocks[s].panel_count; ++p) panels[panel_count++] = blocks[s].panels[p];
      }
      kernels_.of_streams(tile, panels, panel_count, sums[0]);
      for (int64_t s = 0; s < count; ++s) finish(band, {0, 1}, blocks[s], sums + s);
    }
  }

  void enter_block(const LevelBand& band, int64_t column, LevelBlock& block) const {
    block.column = column;
    block.width = lesser(block_width, shape_.columns - column);
    block.panel_count = block.width > int8_panel_width ? block_panels : 1;
    block.has_zeros = false;
    const uint32_t zero = a_.scale.zero;
    for (int p = 0; p < block_panels; ++p) {
      block.panels[p] =
          packed_ + panels_.offset(column / int8_panel_width + lesser(p, block.panel_count - 1));
      const LevelColumns& columns = block.columns(p);
      for (int v = 0, i = p * int8_panel_vectors; v < int8_panel_vectors; ++v, ++i) {
        const int64_t used = epilogue_.bias ? block.width - i * lanes : 0;
        block.starts[p][v] = Ints(-Bits(columns.sums[v]) * zero);
        block.scales[i] = columns.scales[v];
        block.biases[i] =
            used > 0 ? Vec::load(epilogue_.bias + column + i * lanes, lesser(lanes, used)) : Vec(0);
      }
      if (!any(is_nonzero(columns.zeros[0] | columns.zeros[1]))) continue;
      block.has_zeros = true;
      if (block.summed_from[p] != columns.first_word) sum_rows(band, p, block);
    }
    if (gives_levels_) prepare_rounding(band, block);
  }

  void sum_rows(const LevelBand& band, int p, LevelBlock& block) const {
    block.summed_from[p] = block.columns(p).first_word;
    for (int64_t r = 0; r < band.rows.size(); ++r) {
      block.row_sums[p][r] = sum_of_levels(band.sources, r, block.summed_from[p], panels_.tap_words) -
                             static_cast<int32_t>(4 * shape_.taps * panels_.tap_words * a_.scale.zero);
    }
  }

  // The scales and biases come to count steps of the first grid that there is.
  void prepare_rounding(const LevelBand& band, LevelBlock& block) const {
    const float step = (results_.first_grid.step != 0 ? results_.first_grid : results_.last_grid).step;
    bool has_nan = false;
    for (int v = 0; v < block_vectors; ++v) {
      block.scales[v] *= a_.scale.scale;
      has_nan |= count_in_steps(step, shape_.taps * shape_.depth, block.starts[v / 2][v % 2], block.scales[v],
                                block.biases[v]);
    }
    for (int64_t row = band.rows.begin; has_nan && row < band.rows.end; ++row) writer_.mark_nan(row);
  }

  NBLA_INLINE void fetch_results(const LevelBand& band, Range rows, const LevelBlock& block) const {
    const int64_t stride = gives_levels_ ? level_words(shape_.columns) : shape_.columns;
    if (stride <= 3 * line_floats) return;  // The processor follows such short rows by itself.
    const int64_t start = gives_levels_ ? LevelBufferLayout::header_floats + block.column / 4 : block.column;
    const int64_t floats = gives_levels_ ? 1 : block.width;
    for (int64_t row = band.rows.begin + rows.begin; row < band.rows.begin + rows.end; ++row) {
      for (int64_t i = 0, offset = row * stride + start; i < floats; i += line_floats) {
        __builtin_prefetch(c_ + offset + i, 1);
        if (epilogue_.addend) __builtin_prefetch(epilogue_.addend + offset + i);
      }
    }
  }

  // `rows` count from the band's first.
  NBLA_INLINE void finish(const LevelBand& band, Range rows, const LevelBlock& block, BlockSums* sums) const {
    if (block.has_zeros) subtract_zeros(rows, block, sums);
    if (!gives_levels_) {
      return block.width == block_width ? write_numbers<true>(band, rows, block, sums)
                                        : write_numbers<false>(band, rows, block, sums);
    }
    rows = {band.rows.begin + rows.begin, band.rows.begin + rows.end};
    const bool has_stages = addend_.words || results_.first_grid.step != 0;
    if (block.panel_count == 1)
      return has_stages ? write_levels<true, 1>(rows, block, sums)
                        : write_levels<false, 1>(rows, block, sums);
    has_stages ? write_levels<true, block_panels>(rows, block, sums)
               : write_levels<false, block_panels>(rows, block, sums);
  }

  // The sum of (a - a0) (w - w0) is that of a w, less a0 times that of w, less w0 times that of a - a0. The
  // sums have started from the second term.
  static void subtract_zeros(Range rows, const LevelBlock& block, BlockSums* sums) {
    for (int p = 0; p < block.panel_count; ++p) {
      const LevelColumns& columns = block.columns(p);
      if (block.summed_from[p] != columns.first_word) continue;
      for (int64_t r = rows.begin; r < rows.end; ++r) {
        for (int v = 0; v < int8_panel_vectors; ++v) {
          Ints& sum = sums[r - rows.begin][p][v];
          sum = Ints(Bits(sum) - Bits(columns.zeros[v]) * static_cast<uint32_t>(block.row_sums[p][r]));
        }
      }
    }
  }

  template <bool is_whole>
  [[gnu::noinline]] void write_numbers(const LevelBand& band, Range rows, const LevelBlock& block,
                                       const BlockSums* sums) const {
    const Epilogue epilogue = epilogue_;  // copies, which no store can change
    const bool are_integers = results_.are_integers;
    const int64_t stride = shape_.columns, width = is_whole ? block_width : block.width;
    float* const c = c_;
    int64_t offset = (band.rows.begin + rows.begin) * stride + block.column;
    for (int64_t r = rows.begin; r < rows.end; ++r, ++sums, offset += stride) {
      const Vec row_scale = band.scales[r];
#pragma GCC unroll block_vectors
      for (int v = 0; v < block_vectors; ++v) {
        if (v * lanes >= width) break;
        const int64_t used = lesser(lanes, width - v * lanes);
        const Ints sum = (*sums)[v / 2][v % 2];
        Vec y = from_bits(sum);
        if (!are_integers) {
          y = fma(to_floats(sum) * (block.scales[v] * row_scale), epilogue.scale, block.biases[v]);
          if (epilogue.addend) y += Vec::load(epilogue.addend + offset + v * lanes, used);
          y = at_most(at_least(y, epilogue.low), epilogue.high);
        }
        y.store(c + offset + v * lanes, used);
      }
    }
  }

  template <bool has_stages, int panels>
  [[gnu::noinline]] void write_levels(Range rows, const LevelBlock& block, const BlockSums* sums) const {
    const LevelRounding rounding = rounding_;
    const LevelGrid& first = results_.first_grid;
    const bool rounds_first = first.step != 0;
    const Vec low = rounds_first ? first.low : -__builtin_inff(),
              high = rounds_first ? first.high : __builtin_inff();
    const Vec rounder = rounds_first ? level_rounder : 0, factor = factor_, addend_factor = addend_factor_;
    const Vec addend_start = addend_factor * -addend_.scale.zero;
    const int64_t stride = level_words(shape_.columns), words = level_words(block.width);
    float* to = writer_.row(rows.begin) + block.column / 4;
    const float* const addend =
        addend_.words ? addend_.words + rows.begin * stride + block.column / 4 : nullptr;
    for (int64_t r = 0; r < rows.size(); ++r, to += stride) {
      float part[lanes];
      const float* added = has_stages && addend ? addend + r * stride : nullptr;
      if (added && words < lanes) {
        Vec::load(added, words).store(part);
        added = part;
      }
      BlockLevels levels = {};
#pragma GCC unroll block_vectors
      for (int v = 0; v < panels * int8_panel_vectors; ++v) {
        Vec steps = fma(to_floats(sums[r][v / 2][v % 2]), block.scales[v], block.biases[v]);
        if constexpr (has_stages) {
          steps = fma((at_most(at_least(steps, low), high) + rounder) - rounder, factor, addend_start);
          if (added) steps = fma(load_levels(added + v * lanes / 4), addend_factor, steps);
        }
        levels[v] = rounding.level(steps);
      }
      as_bytes(levels).store(to, words);
    }
  }

  LevelShape shape_;
  int64_t rows_;
  LevelPanels panels_;
  const LevelKernels& kernels_;
  LevelRows a_;
  const char* packed_;
  float* c_;
  const LevelResults& results_;
  const Epilogue& epilogue_;
  // The rest is for results that are levels.
  bool gives_levels_;
  LevelWriter writer_;
  LevelRounding rounding_;
  LevelRows addend_{};
  // From steps of the first grid, and of the addend, to those of the last.
  float factor_ = 1, addend_factor_ = 0;
};

}  // namespace

void level_gemm(const LevelShape& shape, int64_t rows, const LevelRows& a, const float* packed, float* c,
                const LevelResults& results, const Epilogue& epilogue) {
  const int64_t words = level_words(shape.groups * shape.depth);
  LevelMultiplication(shape, rows, a, packed, c, results, epilogue)
      .run([&](Range band, const LevelSources& to) {
        for (int64_t r = 0; r < band.size(); ++r) to.rows[r] = a.words + (band.begin + r) * words;
      });
}

void level_convolution(const Conv& conv, const LevelRows& x, const float* packed, float* y,
                       const LevelResults& results, const Epilogue& epilogue) {
  const Mapping mapping(conv, ConvPass::forward);
  const Phase phase = mapping.phase(0);
  const LevelShape shape{conv.out_channels, mapping.taps, mapping.inputs, conv.groups};
  const int64_t rows = conv.batch * phase.pixels();
  bool is_pointwise = true;
  for (const WindowAxis& axis : conv.axes)
    is_pointwise &= axis.taps == 1 && axis.stride == 1 && axis.pad == 0 && axis.in == axis.out;
  if (is_pointwise) return level_gemm(shape, rows, x, packed, y, results, epilogue);
  LevelMultiplication(shape, rows, x, packed, y, results, epilogue)
      .run([&](Range band, const LevelSources& to) {
        point_at_sources(phase, band, x.words, level_words(conv.in_channels), to.padding, to.rows,
                         to.tap_stride);
      });
}

}  // namespace nbla::kernels::NBLA_ISA
