// The micro-kernel of integer products, and the loops that cover a result with its tiles.
#include "core/algorithm_note.hpp"
#include "kernels/convolution/geometry.hpp"
#include "kernels/gemm/tasks.hpp"
#include "kernels/int8/dot.hpp"
#include "kernels/int8/panels.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int most_tile_rows = 6;
constexpr int most_streams(int64_t rows) { return rows <= 2 ? 6 : 1; }

// Some rows, and one or more panels through their whole depth.
struct Int8Tile {
  int64_t taps, tap_groups;  // of activations
  int64_t last_term;         // 0 or 1
  const float* const* rows;  // the groups of row i for tap t start at rows[t * tap_stride + i]
  int64_t tap_stride;
  const char* panel;
  int64_t stream_bytes, stream_columns;  // from one of its panels to the next
  int64_t column, columns;               // of the whole result
  int64_t offset;                        // of its first row in the result
  float* c;
  // For each group it fetches so many lines, and moves on by `ahead_step` bytes.
  uintptr_t ahead;
  int64_t ahead_lines, ahead_step;
};

template <class Dot, int rows>
NBLA_INLINE void add_group(Vec (&totals)[rows][int8_panel_vectors], const ActivationGroup* const (&a)[rows],
                           int64_t group, const WeightGroups& weights) {
  Ints sums[rows][int8_panel_vectors];
#pragma GCC unroll group_words
  for (int word = 0; word < group_words; ++word) {
    const IntsPair w = {weights.words[word][0], weights.words[word][1]};
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      if (word == 0) sums[r][0] = sums[r][1] = Dot::start(a[r][group]);
      Dot::add(sums[r], w, broadcast(a[r][group].words[word]));
      keep_in_registers(sums[r]);
    }
  }
  Vec scales[int8_panel_vectors];
  load_bfloat16_pair(&weights.scales, scales[0], scales[1]);
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r) {
    const Vec scale = a[r][group].scale;
#pragma GCC unroll 2
    for (int v = 0; v < int8_panel_vectors; ++v)
      totals[r][v] = fma(to_floats(Dot::total(sums[r][v])) * scales[v], scale, totals[r][v]);
  }
}

template <int rows>
NBLA_INLINE void finish_panel(const Int8Tile& tile, int stream, const Vec (&totals)[rows][int8_panel_vectors],
                              const Epilogue& epilogue) {
  const auto* factors = reinterpret_cast<const float*>(tile.panel + stream * tile.stream_bytes);
#pragma GCC unroll 2
  for (int v = 0; v < int8_panel_vectors; ++v) {
    const int64_t column = tile.column + stream * tile.stream_columns + v * lanes;
    if (column >= tile.columns) break;
    const Vec factor = Vec::load(factors + v * lanes);
    const Finisher finisher(epilogue, column, lesser(lanes, tile.columns - column));
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r)
      finisher.store(totals[r][v] * factor, tile.c, tile.offset + r * tile.columns + column);
  }
}

// With more than one stream, `streams` of them are in use.
template <class Dot, int rows, int most>
void multiply_int8_tile(const Int8Tile& __restrict tile, int streams, const Epilogue& __restrict epilogue) {
  if (most == 1) streams = 1;
  Vec totals[most][rows][int8_panel_vectors] = {};
  const char* weights = tile.panel + Int8Panels::factor_bytes;
  uintptr_t ahead = tile.ahead;
  const int64_t term_bytes = sizeof(WeightGroups) >> tile.last_term,
                distance = stream_prefetch_distance(streams);
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const ActivationGroup* a[rows];
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r)
      a[r] = reinterpret_cast<const ActivationGroup*>(tile.rows[tap * tile.tap_stride + r]);
    for (int64_t group = 0; group < tile.tap_groups;
         weights += (group & tile.last_term) == tile.last_term ? sizeof(WeightGroups) : 0, ++group,
                 ahead += tile.ahead_step) {
      for (int64_t line = 0; line < tile.ahead_lines; ++line)
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + line * line_bytes), 0, 2);
#pragma GCC unroll 1
      for (int s = 0; s < streams; ++s) {
        const char* const stream = weights + s * tile.stream_bytes;
        if (most > 1) prefetch_stream(stream + (group & tile.last_term) * term_bytes, term_bytes, distance);
        add_group<Dot>(totals[s], a, group, *reinterpret_cast<const WeightGroups*>(stream));
      }
    }
  }
#pragma GCC unroll 1
  for (int s = 0; s < streams; ++s) finish_panel(tile, s, totals[s], epilogue);
}

struct Int8Kernels {
  const char* name;
  void (*of_height[most_tile_rows])(const Int8Tile&, int, const Epilogue&);  // from 1 on
};

template <class Dot, int... i>
constexpr Int8Kernels list_kernels(std::integer_sequence<int, i...>) {
  return {Dot::name, {multiply_int8_tile<Dot, i + 1, most_streams(i + 1)>...}};
}

template <class Dot>
constexpr Int8Kernels kernels_of = list_kernels<Dot>(std::make_integer_sequence<int, most_tile_rows>());

const Int8Kernels& kernels_for(const float* packed) {
#if defined(__AVX2__)
  if (has_vnni()) return kernels_of<VnniDot>;
#elif defined(__aarch64__)
  if (cpu_has(Feature::asimddp)) return kernels_of<SignedDot>;
#endif
  return reinterpret_cast<const Int8Header*>(packed)->is_bounded ? kernels_of<ShortDot>
                                                                 : kernels_of<PlainDot>;
}

// Fills the table of a tile's `rows`, for a range of rows. `zeros` is a row of padding.
using PointAtRows =
    FunctionRef<void(Range rows, const float* zeros, const float** table, int64_t tap_stride)>;

class Int8Multiplication {
 public:
  Int8Multiplication(const Int8Shape& shape, const float* packed, float* c, const Epilogue& epilogue)
      : shape_(shape),
        panels_(shape),
        kernels_(kernels_for(packed)),
        packed_(packed),
        c_(c),
        epilogue_(epilogue) {}

  void run(int64_t rows, PointAtRows point_at_rows) const {
    note_algorithm(kernels_.name);
    // The panels that several bands of rows use take less than half of the second cache.
    const int64_t most_panels =
        rows <= most_band_rows ? panels_.count : 4 * l2_floats() * 3 / 8 / panels_.bytes;
    constexpr int64_t speedup = 2;  // roughly, over floats
    for_each_rectangle(
        {.count = 1,
         .rows = rows,
         .columns = shape_.columns,
         .depth = shape_.taps * shape_.depth / speedup,
         .column_unit = int8_panel_width,
         .most_columns = most_panels * int8_panel_width},
        [&](int64_t, Range part, Range columns) { run_rectangle(part, columns, point_at_rows); });
  }

 private:
  static constexpr int64_t band_rows = row_unit, most_band_rows = 2 * band_rows;

  // A band of rows crosses all the panels before the next one starts.
  void run_rectangle(Range rows, Range columns, PointAtRows point_at_rows) const {
    constexpr int64_t tap_stride = most_band_rows + lanes;
    const int64_t row_bytes =
        activation_terms(shape_) * panels_.tap_groups * static_cast<int64_t>(sizeof(ActivationGroup));
    const Scratch zeros(row_bytes), table(sizeof(float*) * shape_.taps * tap_stride);
    __builtin_memset(zeros.as<char>(), 0, row_bytes);
    for (Range band{rows.begin, rows.begin}; band.end < rows.end;) {
      band = {band.end, rows.end - band.end <= most_band_rows ? rows.end : band.end + band_rows};
      point_at_rows(band, zeros.as<float>(), table.as<const float*>(), tap_stride);
      run_band(band, columns, table.as<const float*>(), tap_stride, band.begin == rows.begin);
      activate(epilogue_, c_ + band.begin * shape_.columns + columns.begin, band.size(), columns.size(),
               shape_.columns);
    }
  }

  // The first band finds the weights in memory.
  void run_band(Range band, Range columns, const float* const* table, int64_t tap_stride,
                bool is_first) const {
    const int64_t tiles = ceil_div(band.size(), most_tile_rows);
    const int64_t height = band.size() / tiles, higher_tiles = band.size() % tiles;
    const int terms = activation_terms(shape_);
    Int8Tile tile{};
    tile.taps = shape_.taps;
    tile.tap_groups = terms * panels_.tap_groups;
    tile.last_term = terms - 1;
    tile.tap_stride = tap_stride;
    tile.columns = shape_.columns;
    tile.c = c_;
    tile.ahead_step = ceil_div(static_cast<int64_t>(sizeof(WeightGroups)), tiles * terms);
    const int most = most_streams(band.size());
    // Zen 3 draws most from memory along several streams, and Zen 5, which has VNNI, along one.
    const PanelStreams streams(ceil_div(columns.size(), int8_panel_width), has_vnni() ? 1 : most);
    tile.stream_bytes = streams.length * panels_.bytes;
    tile.stream_columns = streams.length * int8_panel_width;
    tile.ahead_lines = is_first && most == 1 ? ceil_div(tile.ahead_step, line_bytes) : 0;
    for (int64_t step = 0; step < streams.length; ++step) {
      const int count = most == 1 ? 1 : static_cast<int>(streams.count_at(step));
      tile.column = columns.begin + step * int8_panel_width;
      tile.panel = reinterpret_cast<const char*>(packed_) + panels_.offset(tile.column / int8_panel_width);
      tile.ahead = reinterpret_cast<uintptr_t>(tile.panel) + panels_.bytes;
      tile.rows = table;
      tile.offset = band.begin * shape_.columns;
      for (int64_t t = 0; t < tiles; ++t) {
        const int64_t rows = height + (t < higher_tiles);
        kernels_.of_height[rows - 1](tile, count, epilogue_);
        tile.rows += rows;
        tile.offset += rows * shape_.columns;
        tile.ahead += tile.taps * tile.tap_groups * tile.ahead_step;
      }
    }
  }

  Int8Shape shape_;
  Int8Panels panels_;
  const Int8Kernels& kernels_;
  const float* packed_;
  float* c_;
  const Epilogue& epilogue_;
};

}  // namespace

void int8_gemm(const Int8Shape& shape, int64_t rows, const ActivationGroup* a, const float* packed, float* c,
               const Epilogue& epilogue) {
  const int64_t row_groups = activation_terms(shape) * ceil_div(shape.depth, group_size);
  Int8Multiplication(shape, packed, c, epilogue)
      .run(rows, [&](Range band, const float*, const float** table, int64_t) {
        for (int64_t row = band.begin; row < band.end; ++row)
          *table++ = reinterpret_cast<const float*>(a + row * row_groups);
      });
}

void int8_convolution(const Conv& conv, const ActivationGroup* x, const float* packed, float* y,
                      const Epilogue& epilogue) {
  const Mapping mapping(conv, ConvPass::forward);
  const Phase phase = mapping.phase(0);
  const Int8Shape shape{conv.out_channels, mapping.taps, conv.in_channels};
  const int64_t pixel_floats =
      activation_terms(shape) * ceil_div(conv.in_channels, group_size) * activation_group_floats;
  Int8Multiplication(shape, packed, y, epilogue)
      .run(conv.batch * phase.pixels(),
           [&](Range band, const float* zeros, const float** table, int64_t tap_stride) {
             point_at_sources(phase, band, reinterpret_cast<const float*>(x), pixel_floats, zeros, table,
                              tap_stride);
           });
}

}  // namespace nbla::kernels::NBLA_ISA
