#include "kernels/convolution/patches.hpp"

#include "core/thread_pool.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

NBLA_INLINE void clear(float* to, int64_t floats) {
  for (int64_t i = 0; i < floats; i += lanes) Vec(0).store(to + i);
}

NBLA_INLINE void copy(const float* from, int64_t floats, float* to) {
  for_each_vector(floats, [&](int64_t i, int64_t n) { Vec::load(from + i, n).store(to + i); });
}

void gather_by_tap(const Phase& phase, Range pixels, const float* source, int64_t channels, int64_t inputs,
                   float* patches, int64_t patch_stride) {
  const PhaseAxis x = phase.axes[2];
  for_each_run(phase, pixels, [&](const PixelRun run) {
    float* taps = patches + run.index * patch_stride;
    for_each_line(phase, run, source, channels, [&](const float* line) NBLA_INLINE_LAMBDA {
      for (int64_t w = 0; w < x.taps; ++w, taps += inputs) {
        int64_t column = x.origin + run.x.begin * x.stride + w * x.dilation;
        float* to = taps;
        for (int64_t left = run.x.size(); left > 0; --left, column += x.stride, to += patch_stride) {
          line&& column >= 0 && column < x.sources ? copy(line + column * channels, inputs, to)
                                                   : clear(to, inputs);
        }
      }
    });
  });
}

// With few channels, the taps along the width move together, in pieces of `piece` floats. The source rows are
// first copied with their padding, so that all pixels are alike.
template <int piece>
void gather_by_row(const Phase& phase, Range pixels, const float* source, int64_t channels, int64_t inputs,
                   float* patches, int64_t patch_stride) {
  const PhaseAxis x = phase.axes[2];
  const int64_t floats = x.taps * inputs, step = x.stride * inputs, rows = phase.taps() / x.taps;
  const int64_t stride = round_up(lesser(x.count, pixels.size()) * step + floats + lanes, lanes);
  const Scratch scratch(4 * rows * stride);
  for_each_run(phase, pixels, [&](const PixelRun run) {
    const int64_t start = x.origin + run.x.begin * x.stride, size = (run.x.size() - 1) * x.stride + x.taps;
    const Range inside{bounded(-start, 0, size), bounded(x.sources - start, 0, size)};
    float* padded = scratch.as<float>();
    for_each_line(phase, run, source, channels, [&](const float* line) NBLA_INLINE_LAMBDA {
      clear(padded, (line ? inside.begin : size) * inputs);
      if (line) {
        const int64_t together = inputs == channels ? inside.size() : 1;
        for (int64_t i = inside.begin; i < inside.end; i += together)
          copy(line + (start + i) * channels, together * inputs, padded + i * inputs);
        clear(padded + inside.end * inputs, (size - inside.end) * inputs);
      }
      padded += stride;
    });
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < floats; i += piece) {
        const float* from = scratch.as<float>() + row * stride + i;
        float* to = patches + run.index * patch_stride + row * floats + i;
#pragma GCC unroll 4
        for (int64_t left = run.x.size(); left > 0; --left, from += step, to += patch_stride)
          __builtin_memcpy(to, from, 4 * piece);
      }
    }
  });
}

}  // namespace

int64_t patch_copies(const Mapping& m) {
  const WindowAxis& x = m.conv.axes[2];
  const int64_t together = m.inputs < lanes && x.dilation == 1 && x.stride <= x.taps ? x.taps : 1;
  const int64_t for_rows = together > 1 && m.conv.groups > 1 ? 2 * x.stride : 0;  // compacting the channels
  return m.taps / together * (ceil_div(together * m.inputs, lanes) * (together == 1 ? 2 : 1) + for_rows);
}

void gather_patches(const Phase& phase, Range pixels, const float* source, int64_t channels, int64_t inputs,
                    float* patches, int64_t patch_stride) {
  const PhaseAxis& x = phase.axes[2];
  if (inputs >= lanes || x.dilation != 1 || x.stride > x.taps) {
    return gather_by_tap(phase, pixels, source, channels, inputs, patches, patch_stride);
  }
  const int64_t floats = x.taps * inputs;
  const auto gather = floats <= 4   ? gather_by_row<4>
                      : floats <= 8 ? gather_by_row<lesser(8, lanes)>
                                    : gather_by_row<lanes>;
  gather(phase, pixels, source, channels, inputs, patches, patch_stride);
}

}  // namespace nbla::kernels::NBLA_ISA
