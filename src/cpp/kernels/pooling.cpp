#include "kernels/pooling.hpp"

#include "core/thread_pool.hpp"
#include "kernels/pool_windows.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

using pool_windows::Pixel;

NBLA_INLINE auto loader(int64_t channel, int64_t used) {
  return [=](const float* pixel) NBLA_INLINE_LAMBDA { return Vec::load(pixel + channel, used); };
}

// Calls body(pixel, channel, count) for each vector of the array being written.
template <bool transposed, class Body>
NBLA_INLINE void for_each_pixel(const Pool& shared, Body body) {
  using Walker = Pixel<transposed>;
  const int64_t depth = Walker::own_size(shared.axes[0]), height = Walker::own_size(shared.axes[1]);
  const int64_t width = Walker::own_size(shared.axes[2]);
  const int64_t taps = shared.axes[0].taps * shared.axes[1].taps * shared.axes[2].taps;
  parallel_for(shared.batch * depth * height, width * round_up(shared.channels, lanes) * taps,
               [&](int64_t begin, int64_t end) {
                 const Pool pool = shared;  // a local copy, which the stores cannot alias
                 Walker pixel{pool};
                 for (int64_t row = begin; row < end; ++row) {
                   pixel.image = row / height / depth;
                   pixel.move(0, row / height % depth);
                   pixel.move(1, row % height);
                   for (int64_t x = 0; x < width; ++x) {
                     pixel.move(2, x);
                     pixel.offset = (row * width + x) * pool.channels;
                     for_each_vector(pool.channels,
                                     [&](int64_t channel, int64_t used)
                                         __attribute__((always_inline)) { body(pixel, channel, used); });
                   }
                 }
               });
}

template <bool transposed, bool chosen>
void weighted_pool(const Pool& pool, PoolWeights weights, const float* taps, const float* from, float* to) {
  for_each_pixel<transposed>(
      pool, [=](const auto& pixel, int64_t channel, int64_t used) __attribute__((always_inline)) {
        const Vec total =
            pool_windows::weighted_sum<Vec, chosen>(pixel, weights, taps, from, loader(channel, used));
        total.store(to + pixel.offset + channel, used);
      });
}

// Whether the windows lie side by side, as is usual, with a whole number of them to a vector.
bool tiles_plane(const Pool& pool) {
  for (const WindowAxis& axis : pool.axes) {
    if (axis.taps != axis.stride || axis.pad != 0 || axis.out * axis.stride != axis.in) return false;
  }
  return lanes % pool.axes[2].stride == 0;
}

// Each input then belongs to one output, so a row of x is a row of y, stretched and masked.
void spread_to_taps(const Pool& pool, const float* taps, const float* y, float* x) {
  const WindowAxis depth = pool.axes[0], height = pool.axes[1], width = pool.axes[2];
  const int shift = __builtin_ctzll(width.stride);
  const Ints owners = lane_numbers() >> shift;
  const Vec columns = to_floats(lane_numbers() - (owners << shift));
  parallel_for(pool.batch * pool.channels * depth.in, 2 * height.in * width.in,
               [=](int64_t begin, int64_t end) {
                 for (int64_t slice = begin; slice < end; ++slice) {
                   const int64_t first_tap = slice % depth.taps * height.taps * width.taps;
                   float* to = x + slice * height.in * width.in;
                   for (int64_t row = 0, from = slice / depth.taps * height.out * width.out; row < height.out;
                        ++row, from += width.out) {
                     for (int64_t line = 0; line < height.taps; ++line, to += width.in) {
                       const Vec own = columns + static_cast<float>(first_tap + line * width.taps);
                       for_each_vector(width.in, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
                         const auto stretched = [&](const float* array) {
                           return permute(Vec::load(array + from + (i >> shift), used >> shift), owners);
                         };
                         select(stretched(taps) == own, stretched(y), 0).store(to + i, used);
                       });
                     }
                   }
                 }
               });
}

}  // namespace

void max_pool(const Pool& pool, const float* x, float* y, float* taps) {
  for_each_pixel<false>(
      pool, [=](const auto& pixel, int64_t channel, int64_t used) __attribute__((always_inline)) {
        const auto [best, chosen] = pool_windows::largest<Vec>(pixel, x, loader(channel, used));
        best.store(y + pixel.offset + channel, used);
        chosen.store(taps + pixel.offset + channel, used);
      });
}

void linear_pool(const Pool& pool, PoolWeights weights, const float* taps, const float* x, float* y) {
  const bool chosen = weights == PoolWeights::chosen_tap;
  (chosen ? weighted_pool<false, true> : weighted_pool<false, false>)(pool, weights, taps, x, y);
}

void linear_pool_transposed(const Pool& pool, PoolWeights weights, const float* taps, const float* y,
                            float* x) {
  const bool chosen = weights == PoolWeights::chosen_tap;
  (chosen ? weighted_pool<true, true> : weighted_pool<true, false>)(pool, weights, taps, y, x);
}

void scatter_to_taps(const Pool& pool, const float* taps, const float* y, float* x) {
  if (tiles_plane(pool)) return spread_to_taps(pool, taps, y, x);
  const WindowAxis depth = pool.axes[0], height = pool.axes[1], width = pool.axes[2];
  const int64_t inputs = depth.in * height.in * width.in, rows = depth.out * height.out;
  const int64_t window = depth.taps * height.taps * width.taps;
  parallel_for(pool.batch * pool.channels, 2 * inputs, [&](int64_t begin, int64_t end) {
    const Scratch table(window * sizeof(int64_t));
    int64_t* const tap_offsets = table.as<int64_t>();
    for (int64_t tap = 0; tap < window; ++tap) {
      const int64_t line = tap / width.taps;
      tap_offsets[tap] = (line / height.taps * height.in + line % height.taps) * width.in + tap % width.taps;
    }
    for (int64_t plane = begin, at = begin * rows * width.out; plane < end; ++plane) {
      __builtin_memset(x + plane * inputs, 0, inputs * sizeof(float));
      for (int64_t z = 0; z < depth.out; ++z) {
        for (int64_t row = 0; row < height.out; ++row) {
          const int64_t line = (z * depth.stride - depth.pad) * height.in + row * height.stride - height.pad;
          int64_t corner = plane * inputs + line * width.in - width.pad;
          for (int64_t column = 0; column < width.out; ++column, ++at, corner += width.stride) {
            // Taps that no forward pass has written may be anything.
            if (!(taps[at] >= 0 && taps[at] < window)) continue;
            const int64_t target = corner + tap_offsets[static_cast<int64_t>(taps[at])];
            if (static_cast<uint64_t>(target - plane * inputs) < static_cast<uint64_t>(inputs))
              x[target] += y[at];
          }
        }
      }
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
