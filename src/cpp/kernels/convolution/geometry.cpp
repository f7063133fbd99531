#include "kernels/convolution/geometry.hpp"

#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

PhaseAxis forward_axis(const WindowAxis& axis) {
  return {.sources = axis.in,
          .targets = axis.out,
          .count = axis.out,
          .first = 0,
          .step = 1,
          .taps = axis.taps,
          .first_tap = 0,
          .tap_step = 1,
          .origin = -axis.pad,
          .stride = axis.stride,
          .dilation = axis.dilation};
}

// Input i gets tap t of output (i + pad - t * dilation) / stride, where that is a whole number.
PhaseAxis transposed_axis(const WindowAxis& axis, int64_t remainder) {
  PhaseAxis phase{.sources = axis.out,
                  .targets = axis.in,
                  .count = ceil_div(axis.in - remainder, axis.stride),
                  .first = remainder,
                  .step = axis.stride,
                  .taps = 0,
                  .first_tap = 0,
                  .tap_step = 1,
                  .origin = 0,
                  .stride = 1,
                  .dilation = 0};
  for (int64_t tap = axis.taps - 1; tap >= 0; --tap) {
    const int64_t distance = remainder + axis.pad - tap * axis.dilation;
    if (distance % axis.stride != 0) continue;
    if (phase.taps == 0) {
      phase.first_tap = tap;
      phase.origin = distance / axis.stride;
    } else if (phase.taps == 1) {
      phase.tap_step = tap - phase.first_tap;
      phase.dilation = distance / axis.stride - phase.origin;
    }
    ++phase.taps;
  }
  return phase;
}

int64_t remainders(const WindowAxis& axis) { return lesser(axis.stride, axis.in); }

}  // namespace

Mapping::Mapping(const Conv& conv, ConvPass pass)
    : conv(conv), transposed(pass == ConvPass::data_gradient), taps(volume(conv, &WindowAxis::taps)) {
  source_channels = transposed ? conv.out_channels : conv.in_channels;
  target_channels = transposed ? conv.in_channels : conv.out_channels;
  source_pixels = volume(conv, transposed ? &WindowAxis::out : &WindowAxis::in);
  target_pixels = volume(conv, transposed ? &WindowAxis::in : &WindowAxis::out);
  inputs = source_channels / conv.groups;
  outputs = target_channels / conv.groups;
  input_stride = transposed ? outputs * taps : taps;
  output_stride = transposed ? taps : inputs * taps;
}

bool Mapping::exceeds_cache() const {
  return NBLA_ISA::exceeds_cache(conv.batch *
                                 (source_pixels * source_channels + target_pixels * target_channels));
}

int64_t Mapping::phase_count() const {
  return transposed ? remainders(conv.axes[0]) * remainders(conv.axes[1]) * remainders(conv.axes[2]) : 1;
}

Phase Mapping::phase(int64_t index) const {
  Phase phase;
  for (int i = window_rank - 1; i >= 0; --i) {
    const WindowAxis& axis = conv.axes[i];
    phase.axes[i] = transposed ? transposed_axis(axis, index % remainders(axis)) : forward_axis(axis);
    if (index) index /= remainders(axis);
  }
  return phase;
}

void point_at_sources(const Phase& phase, Range pixels, const float* source, int64_t channels,
                      const float* zeros, const float** table, int64_t stride) {
  const PhaseAxis z = phase.axes[0], y = phase.axes[1], x = phase.axes[2];
  typedef int64_t Addresses __attribute__((vector_size(4 * lanes), aligned(8), may_alias));
  constexpr int64_t count = lanes / 2;
  Addresses ramp, padding = Addresses{} + reinterpret_cast<intptr_t>(zeros);
  for (int64_t i = 0; i < count; ++i) ramp[i] = i * x.stride;
  const int64_t pixel_bytes = 4 * channels;
  const Addresses byte_ramp = ramp * pixel_bytes;
  for_each_run(phase, pixels, [&](const PixelRun run) {
    const float** entries = table + run.index;
    for (int64_t u = 0, plane = z.origin + run.z * z.stride; u < z.taps; ++u, plane += z.dilation) {
      for (int64_t v = 0, row = y.origin + run.y * y.stride; v < y.taps; ++v, row += y.dilation) {
        const int64_t width = plane >= 0 && plane < z.sources && row >= 0 && row < y.sources ? x.sources : 0;
        const intptr_t line = reinterpret_cast<intptr_t>(source) +
                              ((run.image * z.sources + plane) * y.sources + row) * x.sources * pixel_bytes;
        for (int64_t w = 0; w < x.taps; ++w, entries += stride) {
          int64_t first = x.origin + run.x.begin * x.stride + w * x.dilation;
          for (int64_t i = 0; i < run.x.size(); i += count, first += count * x.stride) {
            const Addresses columns = ramp + first, inside = (columns >= 0) & (columns < width);
            *reinterpret_cast<Addresses*>(entries + i) =
                (inside & (byte_ramp + (line + first * pixel_bytes))) | (~inside & padding);
          }
        }
      }
    }
  });
}

Range new_sources(const Phase& phase, Range pixels) {
  const auto last_source = [&](int64_t pixel) {
    int64_t source = 0, scale = 1;
    for (int i = window_rank - 1; i >= 0; --i) {
      const PhaseAxis& axis = phase.axes[i];
      const int64_t last = axis.origin + pixel % axis.count * axis.stride + (axis.taps - 1) * axis.dilation;
      source += bounded(last, 0, axis.sources - 1) * scale;
      pixel /= axis.count;
      scale *= axis.sources;
    }
    return source + pixel * scale;
  };
  if (pixels.size() <= 0) return {};
  for (const PhaseAxis& axis : phase.axes) {
    if (axis.taps < axis.stride) return {};
  }
  return {last_source(pixels.begin), last_source(pixels.end - 1) + 1};
}

void list_window_taps(const Conv& conv, const Phase& phase, int64_t scale, int64_t* taps) {
  const auto& [z, y, x] = phase.axes;
  for (int64_t u = 0; u < z.taps; ++u) {
    for (int64_t v = 0; v < y.taps; ++v) {
      const int64_t row = (z.first_tap + u * z.tap_step) * conv.axes[1].taps + y.first_tap + v * y.tap_step;
      for (int64_t w = 0; w < x.taps; ++w)
        *taps++ = (row * conv.axes[2].taps + x.first_tap + w * x.tap_step) * scale;
    }
  }
}

}  // namespace nbla::kernels::NBLA_ISA
