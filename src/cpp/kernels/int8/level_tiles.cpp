#include "kernels/int8/level_tiles.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// In place of the length of a run: each word takes one instruction, with sums of 32 bits.
constexpr int by_vnni = 0;
template <int run>
constexpr int words_in = run == by_vnni ? 1 : run;

NBLA_INLINE const LevelColumns& columns_at(const char* panel) {
  return *reinterpret_cast<const LevelColumns*>(panel);
}

template <int rows>
NBLA_INLINE void point_at_tap(const LevelSources& sources, int64_t tap, const int32_t* (&a)[rows]) {
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r)
    a[r] = reinterpret_cast<const int32_t*>(sources.rows[tap * sources.tap_stride + r]);
}

// A run of words, in sums of 16 bits.
template <int run, int rows>
NBLA_INLINE void add_short_run(IntsPair (&totals)[rows], const int32_t* const (&a)[rows], int64_t first,
                               const IntsPair* weights) {
  IntsPair sums[rows];
#pragma GCC unroll longest_run
  for (int word = 0; word < run; ++word) {
    const IntsPair w = {weights[word][0], weights[word][1]};
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      const Ints levels = broadcast(a[r][first + word]);
#pragma GCC unroll 2
      for (int v = 0; v < int8_panel_vectors; ++v) {
        const UnsignedShorts products = UnsignedShorts(multiply_byte_pairs(levels, w[v]));
        sums[r][v] = Ints(word == 0 ? products : UnsignedShorts(sums[r][v]) + products);
      }
      keep_in_registers(sums[r]);
      if (word + 1 < run) continue;
      for (int v = 0; v < int8_panel_vectors; ++v)
        totals[r][v] = Ints(Bits(totals[r][v]) + Bits(ShortDot::total(sums[r][v])));
    }
  }
}

template <int run, int rows, int vectors>
NBLA_INLINE void add_run(Ints (&totals)[rows][vectors], const int32_t* const (&a)[rows], int64_t first,
                         const char* weights, int64_t panel_bytes) {
  if constexpr (run == by_vnni) {
    Ints w[vectors];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v)
      w[v] = reinterpret_cast<const Ints*>(weights + v / 2 * panel_bytes)[v % 2];
    add_byte_word(totals, a, first, w);
  } else {
    add_short_run<run>(totals, a, first, reinterpret_cast<const IntsPair*>(weights));
  }
}

template <int rows>
NBLA_INLINE void add_excess(const LevelTile& tile, const LevelColumns& columns, IntsPair (&totals)[rows]) {
  for (int64_t i = columns.first_excess; i < columns.excess_end; ++i) {
    const ExcessWord& excess = tile.excess[i];
    const int32_t* a[rows];
    point_at_tap(tile.sources, excess.tap, a);
    add_short_run<1>(totals, a, columns.first_word + excess.word, &excess.weights);
  }
}

template <int run, int rows, int panels>
void multiply_level_tile(const LevelTile& __restrict tile, IntsPair* __restrict sums) {
  constexpr int step = words_in<run>, vectors = panels * int8_panel_vectors;
  Ints totals[rows][vectors];
#pragma GCC unroll 32
  for (int i = 0; i < rows * vectors; ++i)
    totals[i / vectors][i % vectors] = tile.starts[i % vectors / 2][i % 2];
  const char* weights = tile.panel + sizeof(LevelColumns);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(tile.panel) + tile.ahead;
  const int64_t first_word = columns_at(tile.panel).first_word, end = first_word + tile.tap_words;
  int64_t tap = 0;
  do {
    const int32_t* a[rows];
    point_at_tap(tile.sources, tap, a);
    int64_t word = first_word;
    do {
#pragma GCC unroll 2
      for (int p = 0; p < panels; ++p)
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + p * tile.panel_bytes), 0, 2);
      add_run<run>(totals, a, word, weights, tile.panel_bytes);
      weights += step * sizeof(IntsPair);
      ahead += tile.ahead_step;
    } while ((word += step) < end);
  } while (++tap < tile.sources.taps);
  if constexpr (run != by_vnni) add_excess(tile, columns_at(tile.panel), totals);
#pragma GCC unroll 32
  for (int i = 0; i < rows * vectors; ++i)
    sums[i / vectors * block_panels + i % vectors / 2][i % 2] = totals[i / vectors][i % vectors];
}

template <int run>
void multiply_level_streams(const LevelTile& __restrict tile, const char* const* panels, int64_t count,
                            IntsPair* __restrict sums) {
  constexpr int step = words_in<run>;
  auto* const totals = reinterpret_cast<IntsPair(*)[1]>(sums);
  const int64_t distance = stream_prefetch_distance(count);
  int64_t offset = sizeof(LevelColumns);
  for (int64_t tap = 0; tap < tile.sources.taps; ++tap) {
    const int32_t* a[1];
    point_at_tap(tile.sources, tap, a);
    for (int64_t word = 0; word < tile.tap_words; word += step, offset += step * sizeof(IntsPair)) {
#pragma GCC unroll 1
      for (int64_t s = 0; s < count; ++s) {
        prefetch_stream(panels[s] + offset, step * sizeof(IntsPair), distance);
        add_run<run>(totals[s], a, columns_at(panels[s]).first_word + word, panels[s] + offset, 0);
      }
    }
  }
  for (int64_t s = 0; run != by_vnni && s < count; ++s) add_excess(tile, columns_at(panels[s]), totals[s]);
}

template <int run, int rows>
constexpr LevelTileKernel block_kernel() {
  if constexpr (run == by_vnni && byte_tile_vectors == block_vectors)
    return multiply_level_tile<run, rows, block_panels>;
  return nullptr;
}

template <int run, int... i>
constexpr LevelKernels list_level_kernels(std::integer_sequence<int, i...>) {
  return {run == by_vnni ? "levels_vnni" : "levels_short",
          words_in<run>,
          multiply_level_streams<run>,
          {multiply_level_tile<run, i + 2, 1>...},
          {block_kernel<run, i + 2>()...}};
}

template <int run>
constexpr LevelKernels level_kernels_of =
    list_level_kernels<run>(std::make_integer_sequence<int, byte_tile_rows - 1>());

}  // namespace

const LevelKernels& level_kernels_for(const float* packed) {
  if (has_vnni()) return level_kernels_of<by_vnni>;
  const int run = reinterpret_cast<const LevelHeader*>(packed)->run;
  return run == 1 ? level_kernels_of<1> : run == 2 ? level_kernels_of<2> : level_kernels_of<longest_run>;
}

}  // namespace nbla::kernels::NBLA_ISA
