#include "cuda/kernels/copy.hpp"

#include <cstdlib>
#include <cstring>

#include "core/integers.hpp"
#include "cuda/indexing.hpp"
#include "cuda/kernels/words.hpp"
#include "cuda/launch.hpp"

namespace nbla::cuda {
namespace {

// The arrays of a copy's LoopNest.
enum Side { source, target };

// The moves: each takes an element from one offset to another.

template <class Word>
struct MoveWord {
  const Word* from;
  Word* to;

  NBLA_DEVICE void operator()(int64_t from_offset, int64_t to_offset) const {
    to[to_offset] = from[from_offset];
  }
};

// `Wide` holds every value of the source's dtype, so going through it gives what a direct conversion would.
// All threads take the same two branches.
template <class Wide>
struct ConvertThrough {
  const void* from;
  void* to;
  DType from_dtype, to_dtype;

  NBLA_DEVICE void operator()(int64_t from_offset, int64_t to_offset) const {
    Wide value{};
#define NBLA_LOAD(name, Type, text) \
  case DType::name: value = convert<Wide>(static_cast<const Type*>(from)[from_offset]); break;
#define NBLA_STORE(name, Type, text) \
  case DType::name: static_cast<Type*>(to)[to_offset] = convert<Type>(value); break;
    switch (from_dtype) { NBLA_DTYPES(NBLA_LOAD) }
    switch (to_dtype) { NBLA_DTYPES(NBLA_STORE) }
#undef NBLA_LOAD
#undef NBLA_STORE
  }
};

// A thread for each element, in the target's order.
template <class Move>
struct InOrder {
  Move move;

  NBLA_DEVICE void operator()(Offsets<2> at) const { move(at[source], at[target]); }
};

// For transpositions, where the target runs along the rows and the source down the columns. Neighbouring
// threads share a tile, so that both sides use all of each 32-byte sector that they touch.
constexpr int64_t tile_rows = 32, tile_columns = 8;

template <class Move>
struct InTiles {
  Indexer<2> planes;
  Offsets<2> first;
  int64_t rows, columns, source_column, target_row, target_column;
  Divisor tiles_across, tiles_down;
  Move move;

  NBLA_DEVICE void operator()(int64_t i) const {
    const auto [band, across] = tiles_across.divide(i / (tile_rows * tile_columns));
    const auto [plane, down] = tiles_down.divide(band);
    const int64_t row = down * tile_rows + i / tile_columns % tile_rows;
    const int64_t column = across * tile_columns + i % tile_columns;
    if (row >= rows || column >= columns) return;
    const Offsets<2> at = planes(plane);
    move(first[source] + at[source] + row + column * source_column,
         first[target] + at[target] + row * target_row + column * target_column);
  }
};

// The outer loop along which the source is adjacent, if tiles are worth it; else -1.
int tiled_loop(const LoopNest& nest) {
  if (nest.loops.empty()) return -1;
  const LoopNest::Loop& columns = nest.loops.back();
  if (columns.size < tile_columns || std::abs(columns.strides[source]) < tile_columns) return -1;
  for (int level = 0; level + 1 < nest.loops.size(); ++level) {
    if (nest.loops[level].strides[source] == 1 && nest.loops[level].size >= tile_rows / 2) return level;
  }
  return -1;
}

template <class Move>
void move_all(Gpu& gpu, LoopNest nest, const Move& move) {
  const int row_loop = tiled_loop(nest);
  if (row_loop < 0) return for_each_iteration<2>(gpu, nest, InOrder<Move>{move});
  const LoopNest::Loop columns = nest.take_innermost(), rows = nest.take(row_loop);
  const int64_t across = ceil_div(columns.size, tile_columns), down = ceil_div(rows.size, tile_rows);
  for_each_slab<2>(nest, [&](const Indexer<2>& planes, Offsets<2> first) {
    for_each(
        gpu, planes.count() * down * across * tile_rows * tile_columns,
        InTiles<Move>{planes, first, rows.size, columns.size, columns.strides[source], rows.strides[target],
                      columns.strides[target], Divisor(across), Divisor(down), move});
  });
}

// Joins neighbours along the innermost loop into the widest words that all the arrays allow, and gives their
// size. `addresses` are those of the arrays' first elements, or-ed together.
int64_t widen(LoopNest& nest, int64_t element_size, uint64_t addresses) {
  if (nest.loops.empty()) return element_size;
  LoopNest::Loop& innermost = nest.loops.back();
  if (!std::ranges::all_of(innermost.strides, [](int64_t stride) { return stride == 1; }))
    return element_size;
  uint64_t bits = addresses | innermost.size * element_size;
  for (int level = 0; level + 1 < nest.loops.size(); ++level) {
    for (const int64_t stride : nest.loops[level].strides) bits |= stride * element_size;
  }
  const int64_t joined = widest_word(bits) / element_size;
  innermost.size /= joined;
  for (int level = 0; level + 1 < nest.loops.size(); ++level) {
    for (int64_t& stride : nest.loops[level].strides) stride /= joined;
  }
  return joined * element_size;
}

template <class Word>
struct FillWords {
  Word* to;
  Word value;

  NBLA_DEVICE void operator()(Offsets<1> at) const { to[at[0]] = value; }
};

}  // namespace

void copy_on_device(Gpu& gpu, const View& from, const View& to) {
  const Layout* const arrays[] = {&from, &to};
  LoopNest nest(to.shape, to.order(), arrays, 2);
  if (from.dtype == to.dtype) {
    const int64_t bytes = widen(nest, size_of(to.dtype), address_of(from.bytes()) | address_of(to.bytes()));
    return visit_word(bytes, [&]<class Word>(Word) {
      move_all(
          gpu, nest,
          MoveWord<Word>{reinterpret_cast<const Word*>(from.bytes()), reinterpret_cast<Word*>(to.bytes())});
    });
  }
  const auto through = [&]<class Wide>(Wide) {
    move_all(gpu, nest, ConvertThrough<Wide>{from.bytes(), to.bytes(), from.dtype, to.dtype});
  };
  switch (from.dtype) {
    case DType::float16:
    case DType::float32: return through(float{});
    case DType::float64: return through(double{});
    case DType::uint64: return through(uint64_t{});
    default: return through(int64_t{});
  }
}

void fill_on_device(Gpu& gpu, const View& to, double value) {
  char pattern[sizeof(WidestWord)];
  visit_dtype(to.dtype, [&]<class T>(T) {
    const T element = convert<T>(value);
    for (size_t at = 0; at < sizeof pattern; at += sizeof element)
      std::memcpy(pattern + at, &element, sizeof element);
  });
  const Layout* const arrays[] = {&to};
  LoopNest nest(to.shape, to.order(), arrays, 1);
  visit_word(widen(nest, size_of(to.dtype), address_of(to.bytes())), [&]<class Word>(Word word) {
    std::memcpy(&word, pattern, sizeof word);
    for_each_iteration<1>(gpu, nest, FillWords<Word>{reinterpret_cast<Word*>(to.bytes()), word});
  });
}

}  // namespace nbla::cuda
