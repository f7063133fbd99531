#include "kernels/moments.hpp"

#include "core/thread_pool.hpp"
#include "kernels/range.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// So many rows are added up in registers, and so many in float32.
constexpr int64_t rows_at_once = 8, most_block_rows = 1024;

// sums += x - center, and squares += (x - center)^2, over some rows.
void add_deviations(const float* x, int64_t rows, int64_t columns, const float* center, float* sums,
                    float* squares) {
  const auto add = [&](const float* first, int64_t count) NBLA_INLINE_LAMBDA {
    for_each_vector(columns, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
      const Vec middle = Vec::load(center + i);
      Vec sum = 0, square = 0;
#pragma GCC unroll 8
      for (int64_t row = 0; row < count; ++row) {
        const Vec deviation = Vec::load(first + row * columns + i, used) - middle;
        sum += deviation;
        square = fma(deviation, deviation, square);
      }
      (Vec::load(sums + i) + sum).store(sums + i);
      (Vec::load(squares + i) + square).store(squares + i);
    });
  };
  int64_t row = 0;
  for (; row + rows_at_once <= rows; row += rows_at_once) add(x + row * columns, rows_at_once);
  for (; row < rows; ++row) add(x + row * columns, 1);
}

// Chan's rule, for one column: `count` more rows join `known` ones.
NBLA_INLINE void merge(double known, double count, double other_mean, double other_squares, double& mean,
                       double& squares) {
  const double difference = other_mean - mean, share = count / (known + count);
  mean += difference * share;
  squares += other_squares + difference * difference * (known * share);
}

}  // namespace

// A block is summed about the mean of a sixteenth of its rows, which loses four bits at most.
void tally_rows(const float* x, int64_t rows, int64_t columns, double* tally, bool adds) {
  if (!adds) __builtin_memset(tally, 0, sizeof(double) * tally_doubles(columns));
  double *const means = tally + 1, *const all_squares = means + columns;
  const int64_t padded = round_up(columns, lanes), step = even_block(rows, most_block_rows, rows_at_once);
  const Scratch scratch(3 * padded * sizeof(float));
  float *const center = scratch.as<float>(), *const sums = center + padded, *const squares = sums + padded;
  for (int64_t first = 0; first < rows; first += step) {
    const float* const block = x + first * columns;
    const int64_t count = lesser(step, rows - first), leading = ceil_div(count, 16);
    __builtin_memset(center, 0, 3 * padded * sizeof(float));
    __builtin_memcpy(center, block, columns * sizeof(float));
    add_deviations(block, leading, columns, center, sums, squares);
    for (int64_t i = 0; i < padded; i += lanes)
      (Vec::load(center + i) + Vec::load(sums + i) / static_cast<float>(leading)).store(center + i);
    __builtin_memset(sums, 0, 2 * padded * sizeof(float));
    add_deviations(block, count, columns, center, sums, squares);

    const double known = tally[0], per_row = 1.0 / count;
    for (int64_t i = 0; i < columns; ++i) {
      const double excess = sums[i] * per_row;
      merge(known, count, center[i] + excess, squares[i] - excess * sums[i], means[i], all_squares[i]);
    }
    tally[0] += count;
  }
}

void moments_of_tallies(double* tallies, int64_t count, int64_t columns, float* mean, float* variance) {
  parallel_for(columns, 4 * count, [&](int64_t begin, int64_t end) {
    double *const means = tallies + 1, *const squares = means + columns;
    double known = tallies[0];
    for (int64_t number = 1; number < count; ++number) {
      const double* const other = tallies + number * tally_doubles(columns);
      const double rows = other[0];
      for (int64_t i = begin; i < end; ++i)
        merge(known, rows, other[1 + i], other[1 + columns + i], means[i], squares[i]);
      known += rows;
    }
    for (int64_t i = begin; i < end; ++i) {
      mean[i] = static_cast<float>(means[i]);
      variance[i] = static_cast<float>(squares[i] < 0 ? 0 : squares[i] / known);
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
