#include "kernels/normalization.hpp"

#include "core/thread_pool.hpp"
#include "formulas/normalization.hpp"
#include "kernels/bfloat16.hpp"
#include "kernels/range.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// A few rows go through each pass together, so that their sums do not wait for each other. Past the end of
// the range, the last row is repeated.
void standardize_together(const RowStandardization& a, Range rows) {
  constexpr int count = 4;
  const auto each = [](auto visit) NBLA_INLINE_LAMBDA {
#pragma GCC unroll 4
    for (int r = 0; r < count; ++r) visit(r);
  };
  const auto mean_of = [&](float (&means)[count], auto term) NBLA_INLINE_LAMBDA {
    Vec sums[count] = {};
    for_each_vector(a.columns, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
      each([&](int r) NBLA_INLINE_LAMBDA { sums[r] += select(first_lanes(used), term(r, i, used), 0); });
    });
    each([&](int r) NBLA_INLINE_LAMBDA { means[r] = sum_of_lanes(sums[r]) / a.columns; });
  };
  for (int64_t first = rows.begin; first < rows.end; first += count) {
    const float* x[count];
    float mean[count], variance[count];
    if (a.bfloat16_x) {
      widen_bfloat16(a.bfloat16_x + first * a.columns, a.y + first * a.columns,
                     lesser(count, rows.end - first) * a.columns);
    }
    const float* const all = a.bfloat16_x ? a.y : a.x;
    each([&](int r) NBLA_INLINE_LAMBDA { x[r] = all + lesser(first + r, rows.end - 1) * a.columns; });
    // About the first element, so that a large offset does not swallow the digits of the sum.
    mean_of(mean, [&](int r, int64_t i, int64_t used)
                      NBLA_INLINE_LAMBDA { return Vec::load(x[r] + i, used) - x[r][0]; });
    each([&](int r) NBLA_INLINE_LAMBDA { mean[r] += x[r][0]; });
    mean_of(variance, [&](int r, int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
      const Vec offset = Vec::load(x[r] + i, used) - mean[r];
      return offset * offset;
    });
    for (int r = 0; r < lesser(count, rows.end - first); ++r) {
      const Vec center = a.mean[first + r] = mean[r];
      const Vec inverse = 1 / sqrt(Vec((a.variance[first + r] = variance[r]) + a.eps));
      const float *const from = x[r], *const gamma = a.gamma, *const beta = a.beta;
      float* const y = a.y + (first + r) * a.columns;
      for_each_vector(a.columns, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
        const Vec scale = gamma ? Vec::load(gamma + i, used) : 1,
                  shift = beta ? Vec::load(beta + i, used) : 0;
        formulas::Normalize()
            .value(Vec::load(from + i, used), center, inverse, scale, shift)
            .store(y + i, used);
      });
    }
  }
}

float sum_of_squares(const float* x, int64_t size) {
  constexpr int count = 4;  // of sums that do not wait for each other
  Vec sums[count] = {};
  int64_t first = 0;
  for (; first + count * lanes <= size; first += count * lanes) {
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) {
      const Vec part = Vec::load(x + first + i * lanes);
      sums[i] = fma(part, part, sums[i]);
    }
  }
  for_each_vector(size - first, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
    const Vec part = Vec::load(x + first + i, used);
    sums[0] = fma(part, part, sums[0]);
  });
  return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// The second loop finds the row in the cache.
template <bool first_of_part>
NBLA_INLINE void take_row(const RowNormalization& a, int64_t row, float* dbeta, float* dgamma,
                          float* wide_row) {
  if (a.bfloat16_x) widen_bfloat16(a.bfloat16_x + row * a.columns, wide_row, a.columns);
  const float* const x = a.bfloat16_x ? wide_row : a.x + row * a.columns;
  const float *const dy = a.dy + row * a.columns, *const gamma = a.gamma;
  float* const dx = a.dx + row * a.columns;
  const Vec mean = a.mean[row], r = a.r[row];
  Vec sum_h = 0, sum_hn = 0;
  for_each_vector(a.columns, [&](int64_t i, int64_t used) __attribute__((always_inline)) {
    const Vec d = Vec::load(dy + i, used), h = d * Vec::load(gamma + i, used);
    const Vec n = select(first_lanes(used), (Vec::load(x + i, used) - mean) * r, 0);
    sum_h += h;
    sum_hn = fma(h, n, sum_hn);
    (first_of_part ? d : d + Vec::load(dbeta + i, used)).store(dbeta + i, used);
    (first_of_part ? d * n : fma(d, n, Vec::load(dgamma + i, used))).store(dgamma + i, used);
  });
  const Vec mean_h = sum_of_lanes(sum_h) / a.columns, mean_hn = sum_of_lanes(sum_hn) / a.columns;
  for_each_vector(a.columns, [&](int64_t i, int64_t used) __attribute__((always_inline)) {
    const Vec h = Vec::load(dy + i, used) * Vec::load(gamma + i, used),
              n = (Vec::load(x + i, used) - mean) * r;
    RowNormalization::gradient(r, h, n, mean_h, mean_hn).store(dx + i, used);
  });
}

}  // namespace

void standardize_rows(const RowStandardization& arrays) {
  parallel_for(arrays.rows, 3 * arrays.columns,
               [&](int64_t begin, int64_t end) { standardize_together(arrays, {begin, end}); });
}

void rms_normalize_rows(const RowRmsNormalization& a) {
  parallel_for(a.rows, 3 * a.columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const float *const x = a.x + row * a.columns, *const gamma = a.gamma;
      float* const y = a.y + row * a.columns;
      const Vec inverse = 1 / sqrt(Vec(sum_of_squares(x, a.columns) / a.columns + a.eps));
      for_each_vector(a.columns, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
        const Vec normalized = Vec::load(x + i, used) * inverse;
        (gamma ? normalized * Vec::load(gamma + i, used) : normalized).store(y + i, used);
      });
    }
  });
}

void row_normalization_gradient(const RowNormalization& arrays) {
  constexpr int64_t rows_per_part = RowNormalization::rows_per_part;
  const int64_t parts = ceil_div(arrays.rows, rows_per_part);
  parallel_for(parts, 3 * rows_per_part * arrays.columns, [&](int64_t begin, int64_t end) {
    const Scratch wide_row(arrays.bfloat16_x ? 4 * arrays.columns : 0);
    for (int64_t part = begin; part < end; ++part) {
      float *const dbeta = arrays.dbeta + part * arrays.columns, *const dgamma =
                                                                     arrays.dgamma + part * arrays.columns;
      const int64_t first = part * rows_per_part;
      take_row<true>(arrays, first, dbeta, dgamma, wide_row.as<float>());
      for (int64_t row = first + 1; row < first + rows_per_part && row < arrays.rows; ++row) {
        take_row<false>(arrays, row, dbeta, dgamma, wide_row.as<float>());
      }
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
