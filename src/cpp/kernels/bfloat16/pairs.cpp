#include "kernels/bfloat16/pairs.hpp"

#include "core/thread_pool.hpp"
#include "kernels/bfloat16/rounding.hpp"
#include "kernels/transpose.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

NBLA_INLINE Bits rounded_lanes(Vec x) {
  const Bits bits = Bits(x.raw);
  const Ints magnitude = to_bits(abs(x));
  return magnitude < least_overflow ? rounded_upper_half(bits) : extreme_upper_half(bits, magnitude);
}

NBLA_INLINE Vec paired(Vec first, Vec second) {
  return Floats(rounded_lanes(first) >> 16 | (rounded_lanes(second) & 0xffff0000));
}

// Of `count` adjacent floats, up to 2 * lanes.
NBLA_INLINE Vec paired_neighbours(const float* from, int64_t count) {
  const Floats low = Vec::load(from, lesser(count, lanes)).raw;
  const Floats high = count > lanes ? Vec::load(from + lanes, count - lanes).raw : Floats{};
  return [&]<int... i>(std::integer_sequence<int, i...>) NBLA_INLINE_LAMBDA {
    return paired(__builtin_shufflevector(low, high, (2 * i)...),
                  __builtin_shufflevector(low, high, (2 * i + 1)...));
  }(std::make_integer_sequence<int, lanes>());
}

void pair_contiguous_rows(const float* from, int64_t from_row, int64_t depth, int64_t columns, float* to,
                          int64_t step, int64_t vector_stride) {
  for (int64_t k = 0; k < depth; k += 2, from += 2 * from_row, to += step) {
    const bool has_second = k + 1 < depth;
    float* target = to;
    for_each_vector(columns, [&](int64_t j, int64_t count) NBLA_INLINE_LAMBDA {
      const Vec second = has_second ? Vec::load(from + from_row + j, count) : Vec(0);
      paired(Vec::load(from + j, count), second).store(target);
      target += vector_stride;
    });
  }
}

}  // namespace

void pair_along_rows(const float* from, int64_t from_row, int64_t rows, int64_t depth, float* to,
                     int64_t to_row) {
  for (int64_t row = 0; row < rows; ++row, from += from_row, to += to_row) {
    int64_t k = 0;
    for (; k + 2 * lanes <= depth; k += 2 * lanes) paired_neighbours(from + k, 2 * lanes).store(to + k / 2);
    if (k < depth) paired_neighbours(from + k, depth - k).store(to + k / 2);
  }
}

void pair_down_columns(const float* from, MatrixStrides strides, int64_t depth, int64_t columns, float* to,
                       int64_t step, int64_t vector_stride) {
  if (strides.column == 1 || columns == 1)
    return pair_contiguous_rows(from, strides.row, depth, columns, to, step, vector_stride);
  const int64_t pairs = pair_count(depth), row_floats = round_up(pairs, lanes);
  const Scratch rows(4 * lanes * row_floats);
  for (int64_t column = 0; column < columns; column += lanes, to += vector_stride) {
    const int64_t count = lesser(lanes, columns - column);
    pair_along_rows(from + column * strides.column, strides.column, count, depth, rows.as<float>(),
                    row_floats);
    for_each_column(rows.as<float>(), row_floats, count, pairs,
                    [&](int64_t pair, Vec words) NBLA_INLINE_LAMBDA { words.store(to + pair * step); });
  }
}

}  // namespace nbla::kernels::NBLA_ISA
