// Images cut into bands for depthwise convolution. One vector of channels of a band is copied to the nearest
// cache, with its padding, so that the loops over it have no edges.
#pragma once

#include "kernels/convolution/geometry.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {

// A band's copy is wide enough for a multiple of this many positions.
constexpr int pixels_at_once = 8;

// The source pixels that `count` positions along an axis read. Taps that are further apart than the positions
// reach have the gaps between them left out.
struct BandAxis {
  BandAxis(const PhaseAxis& axis, int64_t count)
      : pitch(lesser(axis.dilation, (count - 1) * axis.stride + 1)),
        extent(axis.taps ? (count - 1) * axis.stride + (axis.taps - 1) * pitch + 1 : 0) {}

  // Each one's offset in floats, or -1 for padding.
  void locate(const PhaseAxis& axis, int64_t first, int64_t floats, int64_t* offsets) const {
    int64_t source = axis.origin + first * axis.stride;
    for (int64_t i = 0, left = pitch; i < extent; ++i, ++source) {
      offsets[i] = source >= 0 && source < axis.sources ? source * floats : -1;
      if (--left) continue;
      left = pitch;
      source += axis.dilation - pitch;
    }
  }

  int64_t pitch, extent;
};

// How the target images are cut into bands, in positions of the first phase, which is the largest.
struct Bands {
  explicit Bands(const Mapping& m) : m(m) {
    const Phase phase = m.phase(0);
    const auto& [z, y, x] = phase.axes;
    width = even_block(x.count, greater(pixels_at_once, (y.taps > 1 ? 64 : 128) / x.stride), pixels_at_once);
    const int64_t rows = cache_sizes().l1 / 2 / sizeof(Vec) / greater(1, BandAxis(x, width).extent * z.taps);
    // All channels of this band and of the next should also fit in the second cache.
    const int64_t row_floats =
        width * (x.stride * y.stride * m.source_channels + x.step * y.step * m.target_channels);
    const int64_t most = lesser((rows - y.taps) / y.stride + 1, l2_floats() / 4 / row_floats);
    height = even_block(y.count, greater(lesser(y.taps, 8) + 1, most));
    across = ceil_div(x.count, width);
    down = ceil_div(y.count, height);
    planes = z.count;
    count = m.conv.batch * planes * down * across;
  }

  const Mapping& m;
  int64_t height, width;
  int64_t planes, down, across, count;
};

// One phase of one band, and a copy of its sources.
class Band {
 public:
  Band(const Bands& bands, const Phase& phase, int64_t index)
      : m_(bands.m),
        phase_(phase),
        corner_(corner(bands, phase, index)),
        rows(corner_.z < phase.axes[0].count ? lesser(bands.height, phase.axes[1].count - corner_.y) : 0),
        columns(corner_.x.size()),
        z_(phase.axes[0], 1),
        y_(phase.axes[1], greater(rows, 1)),
        x_(phase.axes[2], round_up(greater(columns, 1), pixels_at_once)),
        copy_(sizeof(Vec) * z_.extent * y_.extent * x_.extent),
        offsets_(8 * (z_.extent + y_.extent + x_.extent + phase.taps())) {
    const auto& [z, y, x] = phase.axes;
    int64_t* next = offsets_.as<int64_t>();
    for (int64_t u = 0; u < z.taps; ++u) {
      for (int64_t v = 0; v < y.taps; ++v) {
        const int64_t row = u * z_.pitch * y_.extent + v * y_.pitch;
        for (int64_t w = 0; w < x.taps; ++w) *next++ = (row * x_.extent + w * x_.pitch) * lanes;
      }
    }
    z_.locate(z, corner_.z, y.sources * x.sources * m_.source_channels, next);
    y_.locate(y, corner_.y, x.sources * m_.source_channels, next + z_.extent);
    x_.locate(x, corner_.x.begin, m_.source_channels, next + z_.extent + y_.extent);
  }

  // Of `count` channels, which start at `source` in the first pixel of the batch.
  void copy(const float* source, int64_t count) const {
    const float* image = source + corner_.image * m_.source_pixels * m_.source_channels;
    const int64_t *planes = tap_offsets() + phase_.taps(), *lines = planes + z_.extent,
                  *pixels = lines + y_.extent;
    const int64_t width = x_.extent;
    Vec* to = copy_.as<Vec>();
    for (int64_t u = 0; u < z_.extent; ++u) {
      for (int64_t v = 0; v < y_.extent; ++v, to += width) {
        const int64_t line = planes[u] + lines[v], outside = planes[u] | lines[v];
        for (int64_t w = 0; w < width; ++w) {
          to[w] = (outside | pixels[w]) < 0 ? Vec(0) : Vec::load(image + line + pixels[w], count);
        }
      }
    }
  }

  // Rearranges the lanes of each pixel of the copy.
  void shuffle(Ints indices) const {
    Vec* pixel = copy_.as<Vec>();
    for (int64_t left = z_.extent * y_.extent * x_.extent; left > 0; --left, ++pixel)
      *pixel = permute(*pixel, indices);
  }

  // In the copy: where a row's first tap starts, how far apart its positions are, and the offset of each tap.
  const float* source_row(int64_t row) const {
    return copy_.as<float>() + row * phase_.axes[1].stride * x_.extent * lanes;
  }
  int64_t source_step() const { return phase_.axes[2].stride * lanes; }
  const int64_t* tap_offsets() const { return offsets_.as<int64_t>(); }

  // The pixels of a band in all its phases, with all their channels.
  static void prefetch(const Bands& bands, int64_t index, const float* source, const float* target,
                       Prefetcher& prefetcher) {
    const Mapping& m = bands.m;
    const Phase phase = m.phase(0);
    const auto& [z, y, x] = phase.axes;
    const PixelRun at = corner(bands, phase, index);
    const auto reach = [](const PhaseAxis& axis, int64_t first, int64_t count) {
      const int64_t begin = axis.origin + first * axis.stride;
      return Range{greater(begin, 0), lesser(axis.sources, begin + (count - 1) * axis.stride +
                                                               (axis.taps - 1) * axis.dilation + 1)};
    };
    if (y.dilation > bands.height || x.dilation > bands.width) return;
    const Range rows = reach(y, at.y, bands.height), columns = reach(x, at.x.begin, at.x.size());
    const int64_t plane = at.image * z.sources + reach(z, at.z, 1).end - 1;
    prefetcher.add(
        {source + ((plane * y.sources + rows.begin) * x.sources + columns.begin) * m.source_channels,
         columns.size() * m.source_channels, rows.size(), x.sources * m.source_channels});
    prefetcher.add({target + target_pixel(phase, at) * m.target_channels,
                    at.x.size() * x.step * m.target_channels, lesser(bands.height, y.count - at.y) * y.step,
                    x.targets * m.target_channels});
  }

  // In floats of the target.
  int64_t target_row(int64_t row) const {
    return target_pixel(phase_, {corner_.image, corner_.z, corner_.y + row, corner_.x, 0}) *
           m_.target_channels;
  }
  int64_t target_step() const { return phase_.axes[2].step * m_.target_channels; }

 private:
  static PixelRun corner(const Bands& bands, const Phase& phase, int64_t index) {
    const int64_t x = index % bands.across * bands.width, line = index / bands.across,
                  plane = line / bands.down;
    return {plane / bands.planes,
            plane % bands.planes,
            line % bands.down * bands.height,
            {x, lesser(x + bands.width, phase.axes[2].count)},
            0};
  }

  const Mapping& m_;
  const Phase& phase_;
  PixelRun corner_;

 public:
  const int64_t rows, columns;

 private:
  BandAxis z_, y_, x_;
  Scratch copy_, offsets_;
};

}  // namespace nbla::kernels::NBLA_ISA
