#include "kernels/convolution/patches.hpp"

#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// The same `floats` of several patches.
struct Stripe {
  float* to;
  int64_t stride, floats;

  NBLA_INLINE void clear(Range pixels) const {
    for (int64_t p = pixels.begin; p < pixels.end; ++p) {
      for (int64_t i = 0; i < floats; i += lanes) Vec(0).store(to + p * stride + i);
    }
  }

  NBLA_INLINE void copy(Range pixels, const float* from, int64_t step) const {
    float* patch = to + pixels.begin * stride;
    const int64_t count = floats;
    if (count <= lanes) {
      for (int64_t left = pixels.size(); left > 0; --left, from += step, patch += stride)
        Vec::load(from, count).store(patch);
      return;
    }
    for (int64_t left = pixels.size(); left > 0; --left, from += step, patch += stride) {
      for_each_vector(count, [&](int64_t i, int64_t n) { Vec::load(from + i, n).store(patch + i); });
    }
  }
};

}  // namespace

void gather_patches(const Phase& phase, Range pixels, const float* source, int64_t channels, int64_t inputs,
                    float* patches, int64_t patch_stride) {
  const PhaseAxis z = phase.axes[0], y = phase.axes[1], x = phase.axes[2];
  // If the taps along the width are adjacent in memory, they move together.
  const int64_t together = inputs == channels && x.dilation == 1 ? x.taps : 1, floats = together * inputs;
  for_each_run(phase, pixels, [&](const PixelRun& run) {
    const int64_t count = run.x.size();
    Stripe stripe{patches + run.index * patch_stride, patch_stride, floats};
    for (int64_t u = 0, plane = z.origin + run.z * z.stride; u < z.taps; ++u, plane += z.dilation) {
      for (int64_t v = 0, row = y.origin + run.y * y.stride; v < y.taps; ++v, row += y.dilation) {
        for (int64_t w = 0; w < x.taps; w += together, stripe.to += floats) {
          if (plane < 0 || plane >= z.sources || row < 0 || row >= y.sources) {
            stripe.clear({0, count});
            continue;
          }
          const float* line =
              source + ((run.image * z.sources + plane) * y.sources + row) * x.sources * channels;
          const int64_t start = x.origin + run.x.begin * x.stride + w * x.dilation;
          const auto copy_edge = [&](int64_t p) {
            const int64_t column = start + p * x.stride, skip = greater(0, -column);
            const int64_t size = (lesser(together, x.sources - column) - skip) * inputs;
            stripe.clear({p, p + 1});
            if (size <= 0) return;
            Stripe{stripe.to + skip * inputs, patch_stride, size}.copy({p, p + 1},
                                                                       line + (column + skip) * channels, 0);
          };
          Range whole{0, count};
          while (whole.size() > 0 && start + whole.begin * x.stride < 0) copy_edge(whole.begin++);
          while (whole.size() > 0 && start + (whole.end - 1) * x.stride + together > x.sources)
            copy_edge(--whole.end);
          if (whole.size() > 0)
            stripe.copy(whole, line + (start + whole.begin * x.stride) * channels, x.stride * channels);
        }
      }
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
