// Pooling on dense channels-last images: (batch, depth, height, width, channels).
#pragma once

#include "kernels/dispatch.hpp"
#include "kernels/window.hpp"

namespace nbla::kernels {

// Windows are not dilated.
struct Pool {
  int64_t batch, channels;
  WindowAxis axes[window_rank];
};

// `taps` is like y, and holds the position in its window of the first largest value, or -1 for none.
NBLA_KERNEL(max_pool, void(const Pool& pool, const float* x, float* y, float* taps));

// What each element of a window counts for.
enum class PoolWeights { sum, mean, mean_with_padding, chosen_tap };

NBLA_KERNEL(linear_pool,
            void(const Pool& pool, PoolWeights weights, const float* taps, const float* x, float* y));
NBLA_KERNEL(linear_pool_transposed,
            void(const Pool& pool, PoolWeights weights, const float* taps, const float* y, float* x));

// The transpose of the chosen taps on planes: the arrays are (batch, channels, depth, height, width).
NBLA_KERNEL(scatter_to_taps, void(const Pool& pool, const float* taps, const float* y, float* x));

}  // namespace nbla::kernels
