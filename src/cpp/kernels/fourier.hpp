// Fourier transforms of signals that fit the cache. Each SIMD lane works on a signal of its own, so the
// butterflies need no shuffles. The work for each element is the sum of the length's prime factors.
#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

// Along the second axis of a dense (outer, length, inner, 2) array.
struct Fourier {
  int64_t outer, length, inner;
  bool inverse;
  float scale;
  const float* roots;  // (length, 2): exp(-2 pi i t / length)
  // Null, or (inner, length, 2) with inner > 1. The result is then (outer, inner, length, 2), times these.
  const float* twiddles;
};

NBLA_KERNEL(fourier_transform, void(const Fourier& transform, const float* x, float* y));

// x (outer, length, inner, 2) times factors (length, 2). y may be x.
NBLA_KERNEL(complex_scale, void(int64_t outer, int64_t length, int64_t inner, const float* x,
                                const float* factors, float* y));

// Frames of `size` samples, `stride` apart, in real signals (batch, length). Their spectra are two arrays
// (batch, size / 2 + 1, frames).
struct Frames {
  int64_t batch, length, size, stride, frames;
  float edge_weight, weight;  // of the bins that are their own mirror image, and of the others
  const float* window;
  const float* roots;  // (size, 2), as above

  NBLA_INLINE bool is_edge(int64_t bin) const { return bin == 0 || 2 * bin == size; }
};

NBLA_KERNEL(frame_spectra, void(const Frames& frames, const float* x, float* real, float* imaginary));
// The transpose of that. It adds to x.
NBLA_KERNEL(overlap_add, void(const Frames& frames, const float* real, const float* imaginary, float* x));

}  // namespace nbla::kernels
