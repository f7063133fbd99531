// The micro-kernel of products with long sums, and the loops that cover a result with its tiles.
#include "core/algorithm_note.hpp"
#include "kernels/convolution/patches.hpp"
#include "kernels/gemm/tasks.hpp"
#include "kernels/int8/level_bytes.hpp"
#include "kernels/int8/span_panels.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// A band of rows crosses all the panels before the next one starts. It is high enough to hide the time that
// weights take to come from memory.
constexpr int64_t most_span_band_rows = 17 * byte_tile_rows, tap_stride = most_span_band_rows + lanes;
// A band's tiles all take one stretch of a panel before the next, so that it stays in the first cache.
constexpr int64_t most_stretch_words = 144;
constexpr int64_t cache_line = 64;

using RowTotals = Vec[byte_tile_vectors];

// One span of one tap. The offsets are in words.
struct SpanTerm {
  int64_t table_offset;
  int64_t words, word_count, scale;  // within a row
};

// Some rows, and a stretch of a panel.
struct SpanTile {
  const SpanTerm *first_term, *end_term;
  const float* const* rows;  // row i is at rows[term.table_offset + i]
  const WeightWord* weights;
  const RowTotals* earlier;  // the biases, or the totals of the earlier stretches
  RowTotals* totals;
  bool is_last;

  // For the last stretch. These all start at the panel's first column.
  int64_t columns;
  const float* addend;
  float* c;
  int64_t addend_stride, c_stride;
  int64_t addend_scale;  // where the SpanScale is from there, if the addend is levels. Otherwise 0

  // At each step it fetches two lines of the next stretch, and moves on by `ahead_step` bytes. It also
  // fetches a row of the next tile's results.
  uintptr_t ahead;
  int64_t ahead_step;
  uintptr_t next_results, next_results_end;
  int64_t next_results_step;
};

NBLA_INLINE void fetch_to_second_cache(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

template <int rows>
NBLA_INLINE void finish_tile(const SpanTile& tile, const RowTotals (&totals)[rows],
                             const Epilogue& epilogue) {
  // Copies, since a store of vectors may alias anything.
  const Vec low = epilogue.low, high = epilogue.high;
  const bool has_high = epilogue.high != __builtin_inff();
  const float* const addend = tile.addend;
  float* const c = tile.c;
  const int64_t columns = tile.columns, c_stride = tile.c_stride;
  const int64_t addend_stride = tile.addend_stride, addend_scale = tile.addend_scale;
#pragma GCC unroll 4
  for (int v = 0; v < byte_tile_vectors; ++v) {
    const int64_t column = v * lanes, count = lesser(lanes, columns - column);
    if (count <= 0) break;
    Vec y[rows];
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) y[r] = totals[r][v];
    if (addend_scale) {
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) {
        const float* const words = addend + r * addend_stride;
        const auto& span = *reinterpret_cast<const SpanScale*>(words + addend_scale);
        y[r] = fma(load_levels(words + column / 4) - span.zero, span.scale, y[r]);
      }
    } else if (addend) {
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) y[r] += Vec::load(addend + r * addend_stride + column, count);
    }
    if (has_high) [[unlikely]] {
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) y[r] = at_most(y[r], high);
    }
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) at_least(y[r], low).store(c + r * c_stride + column, count);
  }
}

template <int rows>
void multiply_span_tile(const SpanTile& __restrict tile, const Epilogue& __restrict epilogue) {
  const WeightWord* weights = tile.weights;
  const RowTotals* earlier = tile.earlier;
  uintptr_t ahead = tile.ahead, next_results = tile.next_results;
  for (const SpanTerm* term = tile.first_term; term != tile.end_term; ++term, earlier = tile.totals) {
    const int32_t* a[rows];
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) a[r] = reinterpret_cast<const int32_t*>(tile.rows[term->table_offset + r]);
    Ints sums[rows][byte_tile_vectors] = {};
    int64_t word = term->words;
    const int64_t end = word + term->word_count;
#pragma GCC unroll 1
    do {
      fetch_to_second_cache(ahead);
      fetch_to_second_cache(ahead + cache_line);
      ahead += tile.ahead_step;
      if (next_results < tile.next_results_end) [[unlikely]] {
        for (int64_t line = 0; line < 4 * byte_panel_width; line += cache_line)
          fetch_to_second_cache(next_results + line);
        next_results += tile.next_results_step;
      }
#pragma GCC unroll span_step
      for (int i = 0; i < span_step; ++i) add_byte_word(sums, a, word + i, weights[i]);
      weights += span_step;
      word += span_step;
    } while (word < end);

    const auto& columns = *reinterpret_cast<const SpanColumns*>(weights);
    weights += SpanColumns::words;
    RowTotals scales, totals[rows];
#pragma GCC unroll 4
    for (int v = 0; v < byte_tile_vectors; ++v) scales[v] = Vec(columns.scales[v]) * epilogue.scale;
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      const auto& span = *reinterpret_cast<const SpanScale*>(a[r] + term->scale);
#pragma GCC unroll 4
      for (int v = 0; v < byte_tile_vectors; ++v) totals[r][v] = to_floats(sums[r][v]);
      if (a[r][term->scale + 1] != 0) {  // the zero point, which a ReLU leaves at 0
#pragma GCC unroll 4
        for (int v = 0; v < byte_tile_vectors; ++v)
          totals[r][v] = fma(-Vec(columns.level_sums[v]), span.zero, totals[r][v]);
      }
#pragma GCC unroll 4
      for (int v = 0; v < byte_tile_vectors; ++v)
        totals[r][v] = fma(totals[r][v] * scales[v], span.scale, earlier[r][v]);
    }
    if (tile.is_last && term + 1 == tile.end_term) return finish_tile(tile, totals, epilogue);
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < byte_tile_vectors; ++v) tile.totals[r][v] = totals[r][v];
    }
  }
}

constexpr void (*tile_of_height[byte_tile_rows])(const SpanTile&, const Epilogue&) = {
    multiply_span_tile<1>, multiply_span_tile<2>, multiply_span_tile<3>,
    multiply_span_tile<4>, multiply_span_tile<5>, multiply_span_tile<6>};

// Fills the table of a tile's `rows`, for a range of rows. `zeros` is a row of padding, and `room` is for
// rows that are made on the way.
using PointAtSpanRows = FunctionRef<void(Range rows, const float* zeros, float* room, const float** table)>;

class SpanProduct {
 public:
  SpanProduct(const Int8Shape& shape, const float* packed, SpanResult c, const Epilogue& epilogue)
      : shape_(shape),
        panels_(shape),
        result_row_(shape.columns),
        term_count_(shape.taps * panels_.row.spans),
        terms_(sizeof(SpanTerm) * term_count_),
        packed_(reinterpret_cast<const WeightWord*>(packed)),
        c_(c),
        epilogue_(epilogue) {
    const SpanRow& row = panels_.row;
    SpanTerm* term = terms_.as<SpanTerm>();
    for (int64_t tap = 0; tap < shape.taps; ++tap) {
      for (int64_t span = 0, word = 0; span < row.spans; ++span, word += row.length / 4) {
        *term++ = {tap * tap_stride, word, row.words_of(span), row.scale_offset(span)};
      }
    }
  }

  void run(int64_t rows, bool makes_rows, PointAtSpanRows point_at_rows) const {
    note_algorithm("int8_spans");
    constexpr int64_t speedup = 3;  // roughly, over floats
    const int64_t unit = c_.levels ? result_row_.length : byte_panel_width;
    for_each_rectangle(
        {.count = 1,
         .rows = rows,
         .columns = shape_.columns,
         .depth = ceil_div(shape_.taps * shape_.depth, speedup),
         .column_unit = unit,
         .most_columns = round_up(shape_.columns, unit),
         .extra_columns = makes_rows ? byte_panel_width : Outputs{}.extra_columns},
        [&](int64_t, Range part, Range columns) { run_rectangle(part, columns, makes_rows, point_at_rows); });
  }

 private:
  // Where the results of a band go, for a block of columns.
  struct Block {
    Range rows, columns;
    float* c;
    int64_t c_stride;
  };

  void run_rectangle(Range rows, Range columns, bool makes_rows, PointAtSpanRows point_at_rows) const {
    const int64_t height = even_block(rows.size(), most_span_band_rows, byte_tile_rows);
    const int64_t width = result_row_.length;
    const Scratch zeros(4 * panels_.row.floats), table(sizeof(float*) * shape_.taps * tap_stride),
        totals(sizeof(RowTotals) * height), unquantized(c_.floats ? 0 : 4 * height * width),
        room(makes_rows ? 4 * height * panels_.row.floats : 0);
    __builtin_memset(zeros.as<char>(), 0, 4 * panels_.row.floats);
    for (int64_t row = rows.begin; row < rows.end; row += height) {
      const Range band{row, lesser(rows.end, row + height)};
      point_at_rows(band, zeros.as<float>(), room.as<float>(), table.as<const float*>());
      for (int64_t first = columns.begin; first < columns.end; first += width) {
        Block block{band, {first, lesser(columns.end, first + width)}, unquantized.as<float>(), width};
        if (c_.floats) {
          block.c = c_.floats + row * shape_.columns + first;
          block.c_stride = shape_.columns;
        }
        for (int64_t column = first; column < block.columns.end; column += byte_panel_width) {
          const int64_t next =
              column + byte_panel_width < columns.end ? column + byte_panel_width : columns.begin;
          run_panel(block, column, next, table.as<const float*>(), totals.as<RowTotals>());
        }
        activate(epilogue_, block.c, band.size(), block.columns.size(), block.c_stride);
        if (c_.levels) {
          quantize_span(block.c, block.c_stride, band.size(), shape_.columns, first / width,
                        c_.levels + row * result_row_.floats);
        }
      }
    }
  }

  const WeightWord* panel_at(int64_t column) const {
    return packed_ + column / byte_panel_width * panels_.size;
  }

  void run_panel(const Block& block, int64_t column, int64_t next_column, const float* const* table,
                 RowTotals* totals) const {
    const int64_t tiles = ceil_div(block.rows.size(), byte_tile_rows);
    const int64_t height = block.rows.size() / tiles, higher_tiles = block.rows.size() % tiles;
    const int64_t offset = block.rows.begin * shape_.columns + column;
    const SpanTerm *const terms = terms_.as<SpanTerm>(), *const end = terms + term_count_;
    // What the epilogue would wait for, unless the results stay in scratch memory.
    const float* const fetched = epilogue_.addend && !c_.adds_levels ? epilogue_.addend : c_.floats;
    RowTotals biases[byte_tile_rows];
    for (int v = 0; v < byte_tile_vectors; ++v) {
      const int64_t first = column + v * lanes, count = lesser(lanes, shape_.columns - first);
      const Vec bias = epilogue_.bias && count > 0 ? Vec::load(epilogue_.bias + first, count) : Vec(0);
      for (RowTotals& row : biases) row[v] = bias;
    }
    SpanTile tile;
    tile.columns = shape_.columns - column;
    const int64_t addend_column = c_.adds_levels ? column / 4 : column;
    tile.addend_stride = c_.adds_levels ? result_row_.floats : shape_.columns;
    tile.addend_scale =
        c_.adds_levels ? result_row_.scale_offset(column / result_row_.length) - addend_column : 0;
    tile.next_results_step = 4 * shape_.columns;
    tile.c_stride = block.c_stride;
    tile.weights = panel_at(column);
    tile.ahead_step = lesser(2 * cache_line, ceil_div(span_step * sizeof(WeightWord), tiles));
    for (tile.first_term = terms; tile.first_term != end; tile.first_term = tile.end_term) {
      int64_t words = 0;
      for (tile.end_term = tile.first_term;
           tile.end_term != end && words + tile.end_term->word_count <= most_stretch_words; ++tile.end_term)
        words += tile.end_term->word_count;
      const WeightWord* const stretch_end =
          tile.weights + words + (tile.end_term - tile.first_term) * SpanColumns::words;
      const bool is_first = tile.first_term == terms;
      tile.is_last = tile.end_term == end;
      tile.ahead = reinterpret_cast<uintptr_t>(tile.is_last ? panel_at(next_column) : stretch_end);
      tile.next_results = tile.next_results_end = 0;
      for (int64_t t = 0, row = 0; t < tiles; ++t, tile.ahead += words / span_step * tile.ahead_step) {
        const int64_t rows = height + (t < higher_tiles);
        tile.rows = table + row;
        tile.totals = is_first && tile.is_last ? totals : totals + row;
        tile.earlier = is_first ? biases : tile.totals;
        tile.c = block.c + row * block.c_stride + (column - block.columns.begin);
        tile.addend = epilogue_.addend
                          ? epilogue_.addend + (block.rows.begin + row) * tile.addend_stride + addend_column
                          : nullptr;
        row += rows;
        if (tile.is_last && fetched) {
          const int64_t next_row = t + 1 < tiles || next_column <= column ? row : 0;
          const int64_t next =
              offset + next_row * shape_.columns + (t + 1 < tiles ? 0 : next_column - column);
          tile.next_results = reinterpret_cast<uintptr_t>(fetched) + 4 * next;
          tile.next_results_end = tile.next_results + 4 * byte_tile_rows * shape_.columns;
        }
        tile_of_height[rows - 1](tile, epilogue_);
      }
      tile.weights = stretch_end;
    }
  }

  Int8Shape shape_;
  SpanPanels panels_;
  SpanRow result_row_;
  int64_t term_count_;
  Scratch terms_;
  const WeightWord* packed_;
  SpanResult c_;
  const Epilogue& epilogue_;
};

}  // namespace

bool has_span_kernels() { return has_vnni(); }

void span_gemm(const Int8Shape& shape, int64_t rows, const float* a, const float* packed, SpanResult c,
               const Epilogue& epilogue) {
  const int64_t row_floats = SpanRow(shape.depth).floats;
  SpanProduct(shape, packed, c, epilogue)
      .run(rows, false, [&](Range band, const float*, float*, const float** table) {
        for (int64_t row = band.begin; row < band.end; ++row) *table++ = a + row * row_floats;
      });
}

void span_convolution(const Conv& conv, const float* x, const float* packed, SpanResult y,
                      const Epilogue& epilogue) {
  const Mapping mapping(conv, ConvPass::forward);
  const Phase phase = mapping.phase(0);
  SpanProduct({conv.out_channels, mapping.taps, conv.in_channels}, packed, y, epilogue)
      .run(conv.batch * phase.pixels(), false,
           [&](Range band, const float* zeros, float*, const float** table) {
             point_at_sources(phase, band, x, SpanRow(conv.in_channels).floats, zeros, table, tap_stride);
           });
}

void span_patch_convolution(const Conv& conv, const float* x, const float* packed, SpanResult y,
                            const Epilogue& epilogue) {
  const Mapping mapping(conv, ConvPass::forward);
  const Phase phase = mapping.phase(0);
  const int64_t depth = mapping.taps * conv.in_channels, row_floats = SpanRow(depth).floats;
  const int64_t stride = spread_stride(depth);
  const auto make_rows = [&](Range band, const float*, float* room, const float** table) {
    constexpr int64_t chunk = 2 * lanes;  // Its patches stay in the first cache.
    const Scratch patches(4 * chunk * stride);
    for (int64_t first = 0; first < band.size(); first += chunk) {
      const Range pixels{band.begin + first, lesser(band.end, band.begin + first + chunk)};
      gather_patches(phase, pixels, x, conv.in_channels, conv.in_channels, patches.as<float>(), stride);
      quantize_spans(patches.as<float>(), stride, pixels.size(), depth, room + first * row_floats);
    }
    for (int64_t i = 0; i < band.size(); ++i) table[i] = room + i * row_floats;
  };
  SpanProduct({conv.out_channels, 1, depth}, packed, y, epilogue)
      .run(conv.batch * phase.pixels(), true, make_rows);
}

}  // namespace nbla::kernels::NBLA_ISA
