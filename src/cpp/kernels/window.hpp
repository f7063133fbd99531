#pragma once

#include <cstdint>

namespace nbla::kernels {

// How a window slides along one axis: tap t of output o reads input o * stride - pad + t * dilation.
// Positions outside [0, in) are padding, so `out` decides how much there is at the far end.
struct WindowAxis {
  int64_t in = 1, out = 1;
  int64_t taps = 1, stride = 1, dilation = 1, pad = 0;
};

// Depth, height and width. Fewer axes leave the first ones at their defaults.
constexpr int window_rank = 3;

}  // namespace nbla::kernels
