#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

// y = gamma (x - mean) / sqrt(variance + eps) + beta, with the moments of each dense row.
struct RowStandardization {
  int64_t rows, columns;
  float eps;
  const float* x;
  const float *beta, *gamma;  // along a row; either may be null
  float* y;                   // may be x
  float *mean, *variance;
  const uint16_t* bfloat16_x = nullptr;  // in place of x
};
NBLA_KERNEL(standardize_rows, void(const RowStandardization& arrays));

// y = gamma x / sqrt(mean(x^2) + eps), with the mean of each dense row.
struct RowRmsNormalization {
  int64_t rows, columns;
  float eps;
  const float* x;
  const float* gamma;  // along a row; may be null
  float* y;            // may be x
};
NBLA_KERNEL(rms_normalize_rows, void(const RowRmsNormalization& arrays));

// The gradients of y = gamma (x - mean) r + beta, where mean and r = 1 / deviation are those of each dense
// row, and gamma and beta vary along it.
struct RowNormalization {
  static constexpr int64_t rows_per_part = 32;

  int64_t rows, columns;
  const float *dy, *x, *mean, *r, *gamma;
  float* dx;                             // may be dy
  float *dbeta, *dgamma;                 // a row of sums for each part
  const uint16_t* bfloat16_x = nullptr;  // in place of x

  // With n = (x - mean) r and h = gamma dy:  dx = r (h - mean(h) - n mean(h n)).
  template <class V>
  static NBLA_INLINE V gradient(V r, V h, V n, V mean_h, V mean_hn) {
    return r * (h - fma(n, mean_hn, mean_h));
  }
};
NBLA_KERNEL(row_normalization_gradient, void(const RowNormalization& arrays));

}  // namespace nbla::kernels
