// The micro-kernel of products in bfloat16, and the loops that cover a result with its tiles.
//
// The depth is cut into blocks that follow from it alone. Within a block, each vector of b's columns runs
// through all pairs before the next one starts, so a tile reads several streams, which draws most from
// memory.
#include "core/algorithm_note.hpp"
#include "kernels/bfloat16/pair_dot.hpp"
#include "kernels/bfloat16/pairs.hpp"
#include "kernels/bfloat16_gemm.hpp"
#include "kernels/gemm/tasks.hpp"
#include "kernels/int8/dot.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int most_pair_rows = 6;
// So many rows of a are rounded at a time. They make whole tiles and whole vectors.
constexpr int64_t pair_band_rows = 48;
constexpr int64_t most_block_depth = 512;

struct PairTile {
  const int32_t* a;  // pair p of row i is at i * a_row + p * a_step
  int64_t a_row, a_step;
  const float* b;
  int64_t pairs;
  const float* ahead;  // a vector from here on is fetched for each pair
};
using TileSums = Floats[tile_vectors];

template <class Dot, int rows, int vectors>
void multiply_pair_tile(const PairTile& __restrict tile, TileSums* __restrict results) {
  Floats sums[rows][vectors] = {};
  const int32_t* a = tile.a;
  for (int64_t at = 0, end = tile.pairs * lanes; at < end; at += lanes, a += tile.a_step) {
    __builtin_prefetch(tile.ahead + at, 0, 2);
    Bits b[vectors];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) b[v] = Bits(Vec::load(tile.b + v * end + at).raw);
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
      const Bits pair = Bits(broadcast(a[r * tile.a_row]));
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) Dot::add(sums[r][v], pair, b[v]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) results[r][v] = sums[r][v];
  }
}

// Indexed by (vectors - 1) * most_pair_rows + rows - 1.
struct PairKernels {
  const char* name;
  void (*of_size[tile_vectors * most_pair_rows])(const PairTile&, TileSums*);
};

template <class Dot, int... i>
constexpr PairKernels list_pair_kernels(std::integer_sequence<int, i...>) {
  return {Dot::name, {multiply_pair_tile<Dot, i % most_pair_rows + 1, i / most_pair_rows + 1>...}};
}

template <class Dot>
constexpr PairKernels pair_kernels_of =
    list_pair_kernels<Dot>(std::make_integer_sequence<int, tile_vectors * most_pair_rows>());

int64_t block_depth_of(const Gemm& product) { return even_block(product.k, most_block_depth, 2); }

// Where the block of depth and the vector of columns that start there lie in a packed b.
int64_t packed_offset(const Gemm& product, Range depth, int64_t column) {
  return depth.begin / 2 * round_up(product.n, lanes) + column * pair_count(depth.size());
}

void pack_block(const Gemm& product, const float* b, Range depth, Range columns, float* to) {
  pair_down_columns(b + depth.begin * product.b.row + columns.begin * product.b.column, product.b,
                    depth.size(), columns.size(), to, lanes, pair_count(depth.size()) * lanes);
}

// It cuts only between blocks.
int64_t depth_parts(const Gemm& product) {
  return lesser(partial_sum_count(product.m * product.n, product.k),
                ceil_div(product.k, block_depth_of(product)));
}

class PairProduct {
 public:
  PairProduct(const Gemm& product, const float* a, const float* b, bool is_packed)
      : p_(product),
        a_(a),
        b_(b),
        is_packed_(is_packed),
        block_depth_(block_depth_of(product)),
        kernels_(has_pair_dot() ? pair_kernels_of<NativePairDot> : pair_kernels_of<PlainPairDot>) {}

  void run(float* c, const Epilogue& epilogue, float* partials) const {
    note_algorithm(kernels_.name);
    const int64_t parts = depth_parts(p_), size = p_.m * p_.n;
    // A block of b that several bands use takes a third of the cache.
    const bool is_read_once = is_packed_ && p_.m <= pair_band_rows;
    const Outputs outputs{
        .count = parts,
        .rows = p_.m,
        .columns = p_.n,
        .depth = pair_count(p_.k / parts),
        .column_unit = widest_panel,
        .most_columns = is_read_once ? p_.n + widest_panel : l2_floats() * 3 / 8 / pair_count(block_depth_),
        .extra_rows = is_packed_ ? 6 : 24,
        .extra_columns = 24};
    for_each_rectangle(outputs, [&](int64_t part, Range rows, Range columns) {
      const Target target =
          parts == 1 ? Target{c, p_.c_row, epilogue} : Target{partials + part * size, p_.n, {}};
      run_rectangle(target, rows, columns, piece(p_.k, parts, part, block_depth_));
    });
    if (parts > 1) add_partial_sums(partials, parts, size, p_.m, p_.n, c, p_.c_row, epilogue);
  }

 private:
  struct Target {
    float* c;
    int64_t row;
    Epilogue epilogue;
  };

  void run_rectangle(const Target& target, Range rows, Range columns, Range depth) const {
    const int64_t most_pairs = round_up(pair_count(block_depth_), lanes);
    const Scratch a_pairs(4 * pair_band_rows * (most_pairs + lanes));
    const Scratch b_pairs(is_packed_ ? 0 : 4 * most_pairs * round_up(columns.size(), lanes));
    for (int64_t k = depth.begin; k < depth.end; k += block_depth_) {
      const Range block{k, lesser(k + block_depth_, depth.end)};
      if (!is_packed_) pack_block(p_, b_, block, columns, b_pairs.as<float>());
      const float* const b = is_packed_ ? b_ + packed_offset(p_, block, columns.begin) : b_pairs.as<float>();
      const Target term{target.c, target.row,
                        for_term(target.epilogue, target.c, k == depth.begin, block.end == depth.end)};
      for (int64_t row = rows.begin; row < rows.end; row += pair_band_rows) {
        const Range band{row, lesser(row + pair_band_rows, rows.end)};
        run_band(term, band, columns, round_band(band, block, a_pairs.as<float>(), b), row == rows.begin);
      }
    }
  }

  // Gives the band's first tile.
  PairTile round_band(Range band, Range block, float* to, const float* b) const {
    const float* const from = a_ + band.begin * p_.a.row + block.begin * p_.a.column;
    const auto* const words = reinterpret_cast<const int32_t*>(to);
    const int64_t pairs = pair_count(block.size());
    if (p_.a.column != 1) {
      pair_down_columns(from, {p_.a.column, p_.a.row}, block.size(), band.size(), to, pair_band_rows, lanes);
      return {words, 1, pair_band_rows, b, pairs, b};
    }
    const int64_t row_words = round_up(pairs, lanes) + lanes;  // so that the rows fall in several sets
    pair_along_rows(from, p_.a.row, band.size(), block.size(), to, row_words);
    return {words, row_words, 1, b, pairs, b};
  }

  // The first band finds a packed b in memory, so each of its first tiles fetches a stream of the next panel.
  void run_band(const Target& target, Range band, Range columns, const PairTile& first, bool is_first) const {
    const int64_t tiles = ceil_div(band.size(), most_pair_rows), stream_floats = first.pairs * lanes;
    TileSums sums[pair_band_rows];
    for (int64_t column = columns.begin; column < columns.end; column += widest_panel) {
      const int64_t width = lesser(widest_panel, columns.end - column), vectors = ceil_div(width, lanes);
      const int64_t next_vectors = ceil_div(columns.end - column - width, lanes);
      PairTile tile = first;
      tile.b = first.b + (column - columns.begin) * first.pairs;
      for (int64_t t = 0; t < tiles; ++t) {
        const Range rows = piece(band.size(), tiles, t);
        const bool fetches = is_packed_ && is_first && t < lesser(tile_vectors, next_vectors);
        tile.a = first.a + rows.begin * first.a_row;
        tile.ahead = tile.b + (fetches ? (tile_vectors + t) * stream_floats : 0);
        kernels_.of_size[(vectors - 1) * most_pair_rows + rows.size() - 1](tile, sums + rows.begin);
      }
      for (int64_t v = 0; v < vectors; ++v) {
        const Finisher finisher(target.epilogue, column + v * lanes, lesser(lanes, width - v * lanes));
        for (int64_t r = 0; r < band.size(); ++r)
          finisher.store(sums[r][v], target.c, (band.begin + r) * target.row + column + v * lanes);
      }
    }
    activate(target.epilogue, target.c + band.begin * target.row + columns.begin, band.size(), columns.size(),
             target.row);
  }

  Gemm p_;
  const float *a_, *b_;
  bool is_packed_;
  int64_t block_depth_;
  const PairKernels& kernels_;
};

}  // namespace

bool bfloat16_gemm_is_fast() { return has_fast_pair_dot(); }

int64_t bfloat16_gemm_workspace(const Gemm& product) {
  const int64_t parts = depth_parts(product);
  return parts == 1 ? 0 : round_up(4 * parts * product.m * product.n, 64);
}

int64_t bfloat16_packed_floats(const Gemm& product) {
  return pair_count(product.k) * round_up(product.n, lanes);
}

void bfloat16_pack(const Gemm& product, const float* b, float* packed) {
  const int64_t block_depth = block_depth_of(product);
  parallel_for(
      ceil_div(product.n, widest_panel), 2 * product.k * widest_panel, [&](int64_t begin, int64_t end) {
        for (int64_t k = 0; k < product.k; k += block_depth) {
          const Range block{k, lesser(k + block_depth, product.k)};
          for (int64_t column = begin * widest_panel; column < end * widest_panel; column += widest_panel) {
            pack_block(product, b, block, {column, lesser(column + widest_panel, product.n)},
                       packed + packed_offset(product, block, column));
          }
        }
      });
}

void bfloat16_gemm(const Gemm& product, const float* a, const float* b, bool is_packed, float* c,
                   const Epilogue& epilogue, void* workspace) {
  PairProduct(product, a, b, is_packed).run(c, epilogue, static_cast<float*>(workspace));
}

}  // namespace nbla::kernels::NBLA_ISA
