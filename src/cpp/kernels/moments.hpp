// The mean and the variance of each column of a dense matrix, gathered a few rows at a time.
#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

// A tally holds the number of rows so far, then each column's mean, then its sum of squared deviations.
NBLA_INLINE constexpr int64_t tally_doubles(int64_t columns) { return round_up(1 + 2 * columns, 8); }

// With `adds` false, the tally starts afresh.
NBLA_KERNEL(tally_rows, void(const float* x, int64_t rows, int64_t columns, double* tally, bool adds));

// Merges adjacent tallies in order, into the first.
NBLA_KERNEL(moments_of_tallies,
            void(double* tallies, int64_t count, int64_t columns, float* mean, float* variance));

}  // namespace nbla::kernels
