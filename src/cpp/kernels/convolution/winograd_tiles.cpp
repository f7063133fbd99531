#include "kernels/convolution/winograd_tiles.hpp"

#include "kernels/convolution/winograd_transforms.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

NBLA_INLINE bool has_padding(const int64_t* offsets, int count) {
  return (offsets[0] | offsets[count - 1]) < 0;
}

template <class Tile, Transform transform, int pixel_count, bool measures>
void transform_pixels(const float* image, TilePixels pixels, int64_t channels, PointMatrices to,
                      Peak* peaks) {
  for (int64_t tile = 0; tile < pixels.tiles; ++tile) {
    const int64_t* offsets = pixels.offsets + tile * pixels.stride;
    const bool whole = !has_padding(offsets, pixel_count);
    Peak halves[2];  // of the pixels, so that one comparison need not wait for the last
    const auto measured = [&](int i, Vec value) NBLA_INLINE_LAMBDA {
      if (measures) halves[i % 2].add(value);
      return value;
    };
    for (int64_t channel = 0; channel < channels; channel += lanes) {
      const int64_t count = lesser(lanes, channels - channel);
      const float* from = image + channel;
      float* point = to.data + tile * to.row + channel;
      const auto store = [&](int, Vec value) NBLA_INLINE_LAMBDA {
        value.store(point);
        point += to.point;
      };
      if (whole && count == lanes) {
        Tile::template apply<transform>(
            [&](int i) NBLA_INLINE_LAMBDA { return measured(i, Vec::load(from + offsets[i])); }, store);
        continue;
      }
      const auto load = [&](int i) NBLA_INLINE_LAMBDA {
        return offsets[i] < 0 ? Vec(0) : measured(i, Vec::load(from + offsets[i], count));
      };
      Tile::template apply<transform>(load, store);
    }
    if (!measures) continue;
    peaks[tile].add(halves[0]);
    peaks[tile].add(halves[1]);
  }
}

template <class Tile>
void transform_inputs(const float* image, TilePixels pixels, int64_t channels, PointMatrices to,
                      Peak* peaks) {
  if (peaks)
    return transform_pixels<Tile, Transform::input, Tile::points, true>(image, pixels, channels, to, peaks);
  transform_pixels<Tile, Transform::input, Tile::points, false>(image, pixels, channels, to, nullptr);
}

template <class Tile, int pixel_count>
void transform_output_gradients(const float* image, TilePixels pixels, int64_t channels, PointMatrices to) {
  transform_pixels<Tile, Transform::output_gradient, pixel_count, false>(image, pixels, channels, to,
                                                                         nullptr);
}

template <class Tile>
void transform_outputs(PointMatrices from, TilePixels pixels, int64_t channels, float* image,
                       const Epilogue& __restrict epilogue) {
  for (int64_t tile = 0; tile < pixels.tiles; ++tile) {
    const int64_t* offsets = pixels.offsets + tile * pixels.stride;
    for_each_vector(channels, [&](int64_t channel, int64_t count) NBLA_INLINE_LAMBDA {
      const Finisher finisher(epilogue, channel, count);
      const float* points = from.data + tile * from.row + channel;
      Tile::template apply<Transform::output>(
          [&](int p) NBLA_INLINE_LAMBDA { return Vec::load(points + p * from.point); },
          [&](int i, Vec value) NBLA_INLINE_LAMBDA {
            if (offsets[i] >= 0) finisher.store(value, image, offsets[i] + channel);
          });
    });
    for (int64_t i = 0; epilogue.activation && i < pixels.stride; ++i) {
      if (offsets[i] >= 0) activate(epilogue, image + offsets[i], 1, channels, channels);
    }
  }
}

template <class Tile>
void transform_weights(const float* from, const int64_t* tap_offsets, int64_t count, PointMatrices to) {
  for (int64_t i = 0; i < count; i += lanes) {
    float* point = to.data + i;
    Tile::template apply<Transform::weights>(
        [&](int tap) NBLA_INLINE_LAMBDA {
          return tap_offsets[tap] < 0 ? Vec(0) : Vec::load(from + tap_offsets[tap] + i);
        },
        [&](int, Vec value) NBLA_INLINE_LAMBDA {
          value.store(point);
          point += to.point;
        });
  }
}

template <class Tile>
void transform_weight_gradients(PointMatrices from, int64_t count, float* to, const int64_t* tap_offsets,
                                Cancellation& cancellation) {
  int taps = 0;
  for (int tap = 0; tap < Tile::taps; ++tap) taps += tap_offsets[tap] >= 0;
  for (int64_t i = 0; i < count; i += lanes) {
    const int64_t n = lesser(lanes, count - i);
    Vec halves[2] = {}, small = 0;  // the magnitudes of the points; all are loaded before a tap is stored
    const auto terms = [&]() NBLA_INLINE_LAMBDA {
      return (halves[0] + halves[1]) * (1 / (Tile::points * Tile::gain));
    };
    Tile::template apply<Transform::weight_gradient>(
        [&](int p) NBLA_INLINE_LAMBDA {
          const Vec point = Vec::load(from.of(p) + i);
          halves[p % 2] += abs(point);
          return point;
        },
        [&](int tap, Vec value) NBLA_INLINE_LAMBDA {
          if (tap_offsets[tap] < 0) return;
          value.store(to + tap_offsets[tap] + i, n);
          small = select(abs(value) < terms() * Cancellation::small_result, small + 1, small);
        });
    cancellation.add(select(first_lanes(n), terms(), 0), small, taps);
  }
}

template <int height, int width, int length, class Tile = TileTransforms<height, width, length>>
constexpr TileKind tile_kind{height,
                             width,
                             length,
                             Tile::taps,
                             Tile::points,
                             transform_inputs<Tile>,
                             transform_output_gradients<Tile, height * width>,
                             transform_outputs<Tile>,
                             transform_weights<Tile>,
                             transform_weight_gradients<Tile>};

template <int length, class Tile = TileTransforms<1, 4, length>>
constexpr TileKind long_tile_kind{1,
                                  4,
                                  length,
                                  Tile::taps,
                                  Tile::points,
                                  transform_inputs<Tile>,
                                  nullptr,
                                  transform_outputs<Tile>,
                                  transform_weights<Tile>,
                                  nullptr};

int64_t common_divisor(int64_t a, int64_t b) { return b == 0 ? a : common_divisor(b, a % b); }

// A grid of pixels in one plane of an image.
NBLA_INLINE int64_t* locate_grid(int64_t image, GridAxis z, GridAxis y, GridAxis x, int64_t channels,
                                 int64_t* table) {
  const int64_t plane = image * z.size + z.first;
  const bool inside = z.first >= 0 && z.first < z.size;
  for (int64_t i = 0, row = y.first; i < y.count; ++i, row += y.step) {
    const uint64_t width = inside && row >= 0 && row < y.size ? x.size : 0;
    const int64_t line = (plane * y.size + row) * x.size;
#pragma GCC unroll 8
    for (int64_t j = 0; j < 8; ++j) {
      const int64_t column = x.first + j * x.step;
      if (j < x.count) *table++ = static_cast<uint64_t>(column) < width ? (line + column) * channels : -1;
    }
  }
  return table;
}

}  // namespace

constinit const TileKind tiles_4x4 = tile_kind<4, 4, 3>, tiles_2x2 = tile_kind<2, 2, 3>,
                         tiles_1x4 = tile_kind<1, 4, 3>, tiles_4x4_by_2 = tile_kind<4, 4, 2>,
                         tiles_1x4_by_2 = tile_kind<1, 4, 2>;
constinit const TileKind tiles_1x4_by_4 = long_tile_kind<4>, tiles_1x4_by_5 = long_tile_kind<5>;

Region region_of(TilePixels pixels, const float* image, int64_t floats, int64_t channels) {
  if (pixels.tiles == 0) return {};
  int64_t first = INT64_MAX, last = -1;
  for (int64_t i = 0; i < pixels.stride; ++i) {
    if (pixels.offsets[i] >= 0) first = lesser(first, pixels.offsets[i]);
    last = greater(last, pixels.offsets[(pixels.tiles - 1) * pixels.stride + i]);
  }
  if (last < first || last - first > 3 * pixels.tiles * pixels.stride * channels) return {};
  return {image + first, floats, (last - first) / channels + 1, channels};
}

TiledAxis::TiledAxis(const PhaseAxis& axis, int64_t size, int64_t length)
    : axis_(axis), size_(size), length_(size == 1 ? 1 : length) {
  if (size > 1 && axis.taps > 1) {
    const int64_t common = common_divisor(axis.dilation, axis.stride);
    tap_gap_ = axis.stride / common;
    position_gap_ = axis.dilation / common;
  }
  for (int64_t set = 0; set < axis.taps && pieces_ <= most_pieces; set += length_ * tap_gap_) {
    for (int64_t tap = set; tap < lesser(axis.taps, set + tap_gap_) && pieces_ <= most_pieces; ++tap)
      first_taps_[pieces_++] = tap;
  }
}

int64_t TiledAxis::tiles() const {
  const int64_t span = size_ * position_gap_;
  return axis_.count / span * position_gap_ + lesser(position_gap_, axis_.count % span);
}

int64_t TiledAxis::window_tap(int64_t piece, int64_t tap) const {
  const int64_t in_phase = first_taps_[piece] + tap * tap_gap_;
  return in_phase < axis_.taps ? axis_.first_tap + in_phase * axis_.tap_step : -1;
}

bool Tiling::suits(const Mapping& mapping, const TileKind& kind) {
  constexpr int64_t most_phases = 16;
  // Neighbouring windows must overlap, by more than a shorter piece would make use of.
  const auto overlaps = [&](const WindowAxis& axis) { return axis.taps > (kind.length - 1) * axis.stride; };
  const auto& [z, y, x] = mapping.conv.axes;
  if (kind.length > 3 && mapping.taps != x.taps) return false;
  if (!overlaps(x) || (kind.height > 1 && !overlaps(y)) || mapping.phase_count() > most_phases) return false;
  for (int64_t phase = 0; phase < mapping.phase_count(); ++phase) {
    const int64_t pieces = Tiling(mapping, kind, phase).pieces;
    if (pieces == 0 || pieces > most_pieces) return false;
  }
  return true;
}

Tiling::Tiling(const Mapping& mapping, const TileKind& kind, int64_t phase)
    : mapping(mapping),
      kind(kind),
      grid_(mapping.phase(phase)),
      z_(grid_.axes[0], 1, 1),
      y_(grid_.axes[1], kind.height, kind.length),
      x_(grid_.axes[2], kind.width, kind.length) {
  grid_.axes[1].count = y_.tiles();
  grid_.axes[2].count = x_.tiles();
  pieces = z_.pieces() * y_.pieces() * x_.pieces();
  count = mapping.conv.batch * grid_.pixels();
}

void Tiling::list_taps(int64_t scale, int64_t* taps) const {
  const int64_t height = mapping.conv.axes[1].taps, width = mapping.conv.axes[2].taps;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const int64_t z = z_.window_tap(piece / x_.pieces() / y_.pieces(), 0);
    for (int64_t v = 0; v < y_.length(); ++v) {
      const int64_t y = y_.window_tap(piece / x_.pieces() % y_.pieces(), v);
      for (int64_t w = 0; w < x_.length(); ++w) {
        const int64_t x = x_.window_tap(piece % x_.pieces(), w);
        *taps++ = y < 0 || x < 0 ? -1 : ((z * height + y) * width + x) * scale;
      }
    }
  }
}

TilePixels Tiling::locate_sources(Range tiles, int64_t* table) const {
  int64_t* next = table;
  for_each_run(grid_, tiles, [&](const PixelRun& run) {
    for (int64_t tile = run.x.begin; tile < run.x.end; ++tile) {
      for (int64_t u = 0; u < z_.pieces(); ++u) {
        const GridAxis z = z_.sources(run.z, u);
        for (int64_t v = 0; v < y_.pieces(); ++v) {
          for (int64_t w = 0; w < x_.pieces(); ++w) {
            next = locate_grid(run.image, z, y_.sources(run.y, v), x_.sources(tile, w),
                               mapping.source_channels, next);
          }
        }
      }
    }
  });
  return {table, tiles.size(), table_entries(1)};
}

TilePixels Tiling::locate_targets(Range tiles, int64_t* table) const {
  int64_t* next = table;
  for_each_run(grid_, tiles, [&](const PixelRun& run) {
    const GridAxis z = z_.targets(run.z), y = y_.targets(run.y);
    for (int64_t tile = run.x.begin; tile < run.x.end; ++tile)
      next = locate_grid(run.image, z, y, x_.targets(tile), mapping.target_channels, next);
  });
  return {table, tiles.size(), kind.height * kind.width};
}

void Tiling::transform_sources(const float* source, TilePixels pixels, int64_t channels, PointMatrices to,
                               Peak* peaks) const {
  if (pieces == 1 || channels % lanes == 0) {
    for (int64_t piece = 0; piece < pieces; ++piece, pixels.offsets += kind.points, to.data += channels) {
      kind.inputs(source, pixels, channels, to, peaks);
    }
    return;
  }
  // Each piece overruns into the place of the next, so they go in order of address.
  for (int64_t tile = 0; tile < pixels.tiles; ++tile) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      kind.inputs(source, {pixels.offsets + tile * pixels.stride + piece * kind.points, 1, 0}, channels,
                  {to.data + tile * to.row + piece * channels, to.point, to.row},
                  peaks ? peaks + tile : nullptr);
    }
  }
}

}  // namespace nbla::kernels::NBLA_ISA
