// The forward pass and the data gradient, seen as the same thing: a weighted sum of source pixels for each
// target pixel.
#pragma once

#include "kernels/convolution.hpp"
#include "kernels/range.hpp"

namespace nbla::kernels::NBLA_ISA {

NBLA_INLINE int64_t volume(const Conv& conv, int64_t WindowAxis::* extent) {
  return conv.axes[0].*extent * conv.axes[1].*extent * conv.axes[2].*extent;
}

// Along one axis, position p of `count` is target pixel first + p * step. Its tap u of `taps` weighs source
// pixel origin + p * stride + u * dilation by the window's tap first_tap + u * tap_step.
struct PhaseAxis {
  int64_t sources, targets;
  int64_t count, first, step;
  int64_t taps, first_tap, tap_step;
  int64_t origin, stride, dilation;

  // The positions whose tap u is not padding.
  NBLA_INLINE Range inside(int64_t u) const {
    const int64_t start = origin + u * dilation;
    return {start < 0 ? ceil_div(-start, stride) : 0,
            start < sources ? ceil_div(sources - start, stride) : 0};
  }
};

// Target pixels that use the same taps. The forward pass is one phase. The data gradient has one for each
// remainder of a position by the stride, so it never multiplies by the zeros between gradients.
struct Phase {
  PhaseAxis axes[window_rank];

  NBLA_INLINE int64_t pixels() const { return axes[0].count * axes[1].count * axes[2].count; }
  NBLA_INLINE int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
};

// A convolution in one direction. The weight gradient uses the forward one.
struct Mapping {
  Mapping(const Conv& conv, ConvPass pass);

  NBLA_INLINE int64_t weight_floats() const { return target_channels * inputs * taps; }
  bool exceeds_cache() const;  // whether the images are large enough for prefetching to pay
  int64_t phase_count() const;
  Phase phase(int64_t index) const;

  const Conv& conv;
  bool transposed;  // from dy to dx
  int64_t taps;
  int64_t inputs, outputs;  // the channels of one group, in the source and in the target
  int64_t source_channels, target_channels;
  int64_t source_pixels, target_pixels;  // of one image

  // Tap t from input i to output o of a group is at group * inputs * outputs * taps + i * input_stride +
  // o * output_stride + t in the user's weights.
  int64_t input_stride, output_stride;
};

// The range with both ends multiplied by to / from.
NBLA_INLINE Range in_proportion(Range range, int64_t from, int64_t to) {
  if (from == to) return range;
  const auto scaled = [&](int64_t end) {
    return static_cast<int64_t>(static_cast<__int128>(end) * to / from);
  };
  return {scaled(range.begin), scaled(range.end)};
}

// Adjacent positions of a phase along the width.
struct PixelRun {
  int64_t image, z, y;
  Range x;
  int64_t index;  // of its first pixel, counted from the first one visited
};

// Covers a range of a phase's pixels, which are numbered through the whole batch.
template <class Visit>
NBLA_INLINE void for_each_run(const Phase& phase, Range pixels, Visit visit) {
  const int64_t depth = phase.axes[0].count, height = phase.axes[1].count, width = phase.axes[2].count;
  const int64_t line = pixels.begin / width;
  PixelRun run{line / height / depth, line / height % depth, line % height, {pixels.begin % width, 0}, 0};
  while (run.index < pixels.size()) {
    run.x.end = lesser(width, run.x.begin + pixels.size() - run.index);
    visit(run);
    run.index += run.x.size();
    run.x.begin = 0;
    if (++run.y < height) continue;
    run.y = 0;
    if (++run.z < depth) continue;
    run.z = 0;
    ++run.image;
  }
}

// The target pixel, numbered through the whole batch, of a run's first position.
NBLA_INLINE int64_t target_pixel(const Phase& phase, const PixelRun& run) {
  const auto& [z, y, x] = phase.axes;
  const int64_t plane = run.image * z.targets + z.first + run.z * z.step;
  return (plane * y.targets + y.first + run.y * y.step) * x.targets + x.first + run.x.begin * x.step;
}

// Calls visit(line) for each of the window's rows, with the source row that it reads, or null for padding.
template <class Visit>
NBLA_INLINE void for_each_line(const Phase& phase, const PixelRun& run, const float* source, int64_t channels,
                               Visit visit) {
  const PhaseAxis z = phase.axes[0], y = phase.axes[1];
  const int64_t line_size = phase.axes[2].sources * channels;
  for (int64_t u = 0, plane = z.origin + run.z * z.stride; u < z.taps; ++u, plane += z.dilation) {
    for (int64_t v = 0, row = y.origin + run.y * y.stride; v < y.taps; ++v, row += y.dilation) {
      const bool inside = plane >= 0 && plane < z.sources && row >= 0 && row < y.sources;
      visit(inside ? source + ((run.image * z.sources + plane) * y.sources + row) * line_size : nullptr);
    }
  }
}

// table[tap * stride + i] = the source pixel that pixel i of the range reads with that tap of the phase, or
// `zeros`. Each row of the table needs `lanes` entries to spare.
void point_at_sources(const Phase& phase, Range pixels, const float* source, int64_t channels,
                      const float* zeros, const float** table, int64_t stride);

// Roughly the source pixels that `pixels` read and earlier ones did not, for prefetching. None if the window
// skips many.
Range new_sources(const Phase& phase, Range pixels);

// Each tap of the phase as an index into the whole window, times `scale`.
void list_window_taps(const Conv& conv, const Phase& phase, int64_t scale, int64_t* taps);

}  // namespace nbla::kernels::NBLA_ISA
