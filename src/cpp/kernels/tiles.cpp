#include "kernels/tiles.hpp"

#include "core/thread_pool.hpp"
#include "kernels/range.hpp"
#include "kernels/transpose.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

template <class Body>
NBLA_INLINE void with_combiner(Reduction reduction, Body body) {
  switch (reduction) {
    case Reduction::max: return body([](Vec a, Vec b) { return max(a, b); });
    case Reduction::min: return body([](Vec a, Vec b) { return min(a, b); });
    case Reduction::product: return body([](Vec a, Vec b) { return a * b; });
    default: return body([](Vec a, Vec b) { return a + b; });
  }
}

NBLA_INLINE void copy_row(const float* from, int64_t from_step, float* to, int64_t to_step, int64_t count) {
  if (to_step == 1 && from_step == 1) {
    for_each_vector(count, [&](int64_t i, int64_t used) { Vec::load(from + i, used).store(to + i, used); });
  } else if (to_step == 1 && from_step == 0) {
    const Vec value = *from;
    for_each_vector(count, [&](int64_t i, int64_t used) { value.store(to + i, used); });
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

// Narrow rows, such as points of a plane, go several to a vector if their sources lie within one too.
// Returns the number of rows done.
NBLA_INLINE int64_t gather_narrow_rows(Tile size, const float* from, TileStrides strides, float* tile) {
  if (size.columns > lanes / 2 || size.rows < lanes || strides.row < 0 || strides.column < 0) return 0;
  const int columns = static_cast<int>(size.columns), rows = lanes / columns;
  const int64_t span = (rows - 1) * strides.row + (columns - 1) * strides.column + 1;
  if (span > lanes) return 0;
  const Ints row_of = truncate_to_ints(to_floats(lane_numbers()) / columns);
  const Ints source = row_of * static_cast<int>(strides.row) +
                      (lane_numbers() - row_of * columns) * static_cast<int>(strides.column);
  int64_t row = 0;
  // What a store writes past its rows, the next one overwrites.
  for (; row * columns + lanes <= size.rows * columns; row += rows)
    permute(Vec::load(from + row * strides.row, span), source).store(tile + row * columns);
  return row;
}

// Spreads one value along each row, from `row` on, for as long as whole vectors fit. Returns the next row.
NBLA_INLINE int64_t spread_along_rows(Tile size, int64_t row, const float* from, int64_t step, float* tile) {
  const int64_t written = ceil_div(size.columns, lanes) * lanes;
  for (; row * size.columns + written <= size.rows * size.columns; ++row) {
    const Vec value = from[row * step];
    for (int64_t i = 0; i < written; i += lanes) value.store(tile + row * size.columns + i);
  }
  return row;
}

void gather(Tile size, const float* from, TileStrides strides, float* tile) {
  int64_t row = gather_narrow_rows(size, from, strides, tile);
  if (strides.column == 0) row = spread_along_rows(size, row, from, strides.row, tile);
  for (; row < size.rows; ++row) {
    copy_row(from + row * strides.row, strides.column, tile + row * size.columns, 1, size.columns);
  }
}

void scatter(Tile size, const float* tile, float* to, TileStrides strides) {
  for (int64_t row = 0; row < size.rows; ++row) {
    copy_row(tile + row * size.columns, 1, to + row * strides.row, strides.column, size.columns);
  }
}

void accumulate(Reduction reduction, const float* values, float* total, int64_t count) {
  with_combiner(reduction, [&](auto combine) {
    for_each_vector(count, [&](int64_t i, int64_t used) {
      combine(Vec::load(total + i, used), Vec::load(values + i, used)).store(total + i, used);
    });
  });
}

template <class Combine>
NBLA_INLINE float fold_row(const float* row, int64_t count, Vec identity, Combine combine) {
  Vec total = identity;
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    const auto pair = [&](int64_t at) { return combine(Vec::load(row + at), Vec::load(row + at + lanes)); };
    total = combine(total, combine(pair(i), pair(i + 2 * lanes)));
  }
  for_each_vector(count - i, [&](int64_t j, int64_t used) {
    total = combine(total, select(first_lanes(used), Vec::load(row + i + j, used), identity));
  });
  return fold_lanes(total, combine);
}

NBLA_INLINE void store_apart(Vec values, float* to, int64_t step, int64_t count) {
  if (step == 1) return values.store(to, count);
  for (int64_t lane = 0; lane < count; ++lane) to[lane * step] = values.raw[lane];
}

// Reduces each of the rows that share a vector in a lane of its own. The results are `step` apart.
template <class Combine>
NBLA_INLINE void fold_narrow_rows(Tile size, const float* tile, float* to, int64_t step, Combine combine) {
  const int columns = static_cast<int>(size.columns), rows = lanes / columns;
  const Ints starts = lane_numbers() * columns;
  for (int64_t row = 0; row < size.rows; row += rows) {
    const int64_t used = size.rows - row < rows ? size.rows - row : rows;
    const Vec values = Vec::load(tile + row * columns, used * columns);
    Vec total = permute(values, starts);
    for (int column = 1; column < columns; ++column) total = combine(total, permute(values, starts + column));
    store_apart(total, to + row * step, step, used);
  }
}

// The same for rows of up to a vector each, such as 3x3 kernels or ten classes, which are transposed first.
template <class Combine>
NBLA_INLINE void fold_short_rows(Tile size, const float* tile, float* to, int64_t step, Combine combine) {
  for_each_vector(size.rows, [&](int64_t row, int64_t used) {
    Vec total = 0;
    for_each_column(tile + row * size.columns, size.columns, used, size.columns,
                    [&](int64_t column, Vec values)
                        NBLA_INLINE_LAMBDA { total = column == 0 ? values : combine(total, values); });
    store_apart(total, to + row * step, step, used);
  });
}

// Reduces the rows of a tile, `stride` apart, into one whose elements are `step` apart.
template <class Combine>
NBLA_INLINE void fold_rows(Tile size, const float* tile, int64_t stride, float* to, int64_t step,
                           Combine combine) {
  for_each_vector(size.columns, [&](int64_t i, int64_t used) {
    Vec total = Vec::load(tile + i, used);
    for (int64_t row = 1; row < size.rows; ++row)
      total = combine(total, Vec::load(tile + row * stride + i, used));
    store_apart(total, to + i * step, step, used);
  });
}

void fold(Reduction reduction, Tile size, const float* tile, float* to, TileStrides strides) {
  if (strides.row && strides.column) return scatter(size, tile, to, strides);
  if (!strides.row && !strides.column) size = {1, size.rows * size.columns};
  with_combiner(reduction, [&](auto combine) {
    if (strides.column) return fold_rows(size, tile, size.columns, to, strides.column, combine);
    if (strides.row && size.columns <= lanes) {
      if (size.columns * size.columns <= lanes) return fold_narrow_rows(size, tile, to, strides.row, combine);
      return fold_short_rows(size, tile, to, strides.row, combine);
    }
    for (int64_t row = 0; row < size.rows; ++row) {
      to[row * strides.row] =
          fold_row(tile + row * size.columns, size.columns, identity_of(reduction), combine);
    }
  });
}

}  // namespace

TileKernels tile_kernels() { return {gather, scatter, accumulate, fold}; }

void combine_partials(Reduction reduction, const float* partials, int64_t parts, int64_t count, float* out) {
  constexpr int64_t block = 256;
  parallel_for(ceil_div(count, lanes), parts * lanes, [&](int64_t begin, int64_t end) {
    const int64_t last = lesser(end * lanes, count);
    for (int64_t first = begin * lanes; first < last; first += block) {
      const int64_t width = lesser(last - first, block);
      if (reduction != Reduction::sum) {
        with_combiner(reduction, [&](auto combine) {
          fold_rows({parts, width}, partials + first, count, out + first, 1, combine);
        });
        continue;
      }
      double totals[block] = {};
      for (int64_t part = 0; part < parts; ++part) {
        for (int64_t i = 0; i < width; ++i) totals[i] += partials[part * count + first + i];
      }
      for (int64_t i = 0; i < width; ++i) out[first + i] = static_cast<float>(totals[i]);
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
