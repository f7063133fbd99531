#include "kernels/convolution/winograd_tiles.hpp"

#include "kernels/convolution/winograd_transforms.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

NBLA_INLINE bool has_padding(const int64_t* offsets, int count) {
  return (offsets[0] | offsets[count - 1]) < 0;
}

template <class Tile, Transform transform, int pixel_count>
void transform_pixels(const float* image, TilePixels pixels, int64_t channels, PointMatrices to) {
  for (int64_t tile = 0; tile < pixels.tiles; ++tile) {
    const int64_t* offsets = pixels.offsets + tile * pixels.stride;
    const bool whole = !has_padding(offsets, pixel_count);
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
            [&](int i) NBLA_INLINE_LAMBDA { return Vec::load(from + offsets[i]); }, store);
        continue;
      }
      const auto load = [&](int i) NBLA_INLINE_LAMBDA {
        return offsets[i] < 0 ? Vec(0) : Vec::load(from + offsets[i], count);
      };
      Tile::template apply<transform>(load, store);
    }
  }
}

template <class Tile>
void transform_outputs(PointMatrices from, TilePixels pixels, int64_t channels, float* image,
                       const Epilogue& epilogue) {
  for (int64_t tile = 0; tile < pixels.tiles; ++tile) {
    const int64_t* offsets = pixels.offsets + tile * pixels.stride;
    for (int64_t channel = 0; channel < channels; channel += lanes) {
      const Finisher finisher(epilogue, channel, lesser(lanes, channels - channel));
      const float* points = from.data + tile * from.row + channel;
      Tile::template apply<Transform::output>(
          [&](int p) NBLA_INLINE_LAMBDA { return Vec::load(points + p * from.point); },
          [&](int i, Vec value) NBLA_INLINE_LAMBDA {
            if (offsets[i] >= 0) finisher.store(value, image, offsets[i] + channel);
          });
    }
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
        [&](int tap) NBLA_INLINE_LAMBDA { return Vec::load(from + tap_offsets[tap] + i); },
        [&](int, Vec value) NBLA_INLINE_LAMBDA {
          value.store(point);
          point += to.point;
        });
  }
}

template <class Tile>
void transform_weight_gradients(PointMatrices from, int64_t count, float* to, int64_t tap_stride) {
  for (int64_t i = 0; i < count; i += lanes) {
    const int64_t n = lesser(lanes, count - i);
    Tile::template apply<Transform::weight_gradient>(
        [&](int p) NBLA_INLINE_LAMBDA { return Vec::load(from.of(p) + i); },
        [&](int tap, Vec value) NBLA_INLINE_LAMBDA { value.store(to + tap * tap_stride + i, n); });
  }
}

template <int height, int width, class Tile = TileTransforms<height, width>>
constexpr TileKind tile_kind{height,
                             width,
                             Tile::taps,
                             Tile::points,
                             transform_pixels<Tile, Transform::input, Tile::points>,
                             transform_pixels<Tile, Transform::output_gradient, height * width>,
                             transform_outputs<Tile>,
                             transform_weights<Tile>,
                             transform_weight_gradients<Tile>};

// Tiles along an axis come in sets of `dilation` that interleave.
int64_t tile_count(const PhaseAxis& axis, int64_t size) {
  const int64_t span = size * axis.dilation;
  return size == 1 ? axis.count
                   : axis.count / span * axis.dilation + lesser(axis.dilation, axis.count % span);
}
NBLA_INLINE int64_t tile_start(const PhaseAxis& axis, int64_t size, int64_t tile) {
  if (size == 1 || axis.dilation == 1) return tile * size;
  return tile / axis.dilation * size * axis.dilation + tile % axis.dilation;
}

// A dilated grid of pixels in one plane of an image.
struct GridAxis {
  int64_t first, step, count, size;
};
NBLA_INLINE int64_t* locate_grid(int64_t plane, bool inside, GridAxis y, GridAxis x, int64_t channels,
                                 int64_t* table) {
  for (int64_t i = 0, row = y.first; i < y.count; ++i, row += y.step) {
    const uint64_t width = inside && row >= 0 && row < y.size ? x.size : 0;
    const int64_t line = (plane * y.size + row) * x.size;
#pragma GCC unroll 6
    for (int64_t j = 0; j < 6; ++j) {
      const int64_t column = x.first + j * x.step;
      if (j < x.count) *table++ = static_cast<uint64_t>(column) < width ? (line + column) * channels : -1;
    }
  }
  return table;
}

}  // namespace

constinit const TileKind tiles_4x4 = tile_kind<4, 4>, tiles_2x2 = tile_kind<2, 2>,
                         tiles_1x4 = tile_kind<1, 4>;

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

bool Tiling::suits(const Mapping& mapping, const TileKind& kind) {
  const auto& [z, y, x] = mapping.conv.axes;
  constexpr int64_t most_outer_taps = 9;
  return z.stride == 1 && y.stride == 1 && x.stride == 1 && x.taps == 3 &&
         (kind.height == 1 || y.taps == 3) && mapping.taps <= most_outer_taps * kind.taps;
}

Tiling::Tiling(const Mapping& mapping, const TileKind& kind)
    : mapping(mapping),
      kind(kind),
      phase(mapping.phase(0)),
      outer_taps(mapping.taps / kind.taps),
      grid_(phase) {
  grid_.axes[1].count = tile_count(phase.axes[1], kind.height);
  grid_.axes[2].count = tile_count(phase.axes[2], kind.width);
  count = mapping.conv.batch * grid_.pixels();
}

TilePixels Tiling::locate_sources(Range tiles, int64_t* table) const {
  const PhaseAxis z = phase.axes[0], y = phase.axes[1], x = phase.axes[2];
  int64_t* next = table;
  for_each_run(grid_, tiles, [&](const PixelRun& run) {
    const GridAxis rows{y.origin + tile_start(y, kind.height, run.y), y.dilation, kind.height + y.taps - 1,
                        y.sources};
    for (int64_t tile = run.x.begin; tile < run.x.end; ++tile) {
      const GridAxis columns{x.origin + tile_start(x, kind.width, tile), x.dilation, kind.width + 2,
                             x.sources};
      for (int64_t u = 0, plane = z.origin + run.z; u < z.taps; ++u, plane += z.dilation) {
        next = locate_grid(run.image * z.sources + plane, plane >= 0 && plane < z.sources, rows, columns,
                           mapping.source_channels, next);
      }
    }
  });
  return {table, tiles.size(), table_entries(1)};
}

TilePixels Tiling::locate_targets(Range tiles, int64_t* table) const {
  const PhaseAxis z = phase.axes[0], y = phase.axes[1], x = phase.axes[2];
  int64_t* next = table;
  for_each_run(grid_, tiles, [&](const PixelRun& run) {
    const GridAxis rows{tile_start(y, kind.height, run.y), y.dilation, kind.height, y.targets};
    for (int64_t tile = run.x.begin; tile < run.x.end; ++tile) {
      const GridAxis columns{tile_start(x, kind.width, tile), x.dilation, kind.width, x.targets};
      next = locate_grid(run.image * z.targets + run.z, true, rows, columns, mapping.target_channels, next);
    }
  });
  return {table, tiles.size(), kind.height * kind.width};
}

void Tiling::transform_sources(const float* source, TilePixels pixels, int64_t channels,
                               PointMatrices to) const {
  if (outer_taps == 1 || channels % lanes == 0) {
    for (int64_t tap = 0; tap < outer_taps; ++tap, pixels.offsets += kind.points, to.data += channels) {
      kind.inputs(source, pixels, channels, to);
    }
    return;
  }
  // Each tap overruns into the place of the next, so they go in order of address.
  for (int64_t tile = 0; tile < pixels.tiles; ++tile) {
    for (int64_t tap = 0; tap < outer_taps; ++tap) {
      kind.inputs(source, {pixels.offsets + tile * pixels.stride + tap * kind.points, 1, 0}, channels,
                  {to.data + tile * to.row + tap * channels, to.point, to.row});
    }
  }
}

}  // namespace nbla::kernels::NBLA_ISA
