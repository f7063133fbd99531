// Which inputs each output of a pooling is made from, and the other way round.
#pragma once

#include "kernels/pooling.hpp"
#include "kernels/range.hpp"

namespace nbla::kernels::pool_windows {

// Along one axis, the positions on the other side of the pooling that one position is linked to.
struct Links {
  int64_t begin, end;
  int64_t tap, tap_step;  // of the first link, and from one to the next
};

NBLA_INLINE Links inputs_of(const WindowAxis& axis, int64_t out) {
  const int64_t start = out * axis.stride - axis.pad, begin = greater(start, 0);
  return {begin, lesser(start + axis.taps, axis.in), begin - start, 1};
}

NBLA_INLINE Links outputs_of(const WindowAxis& axis, int64_t in) {
  const int64_t padded = in + axis.pad,
                begin = padded < axis.taps ? 0 : (padded - axis.taps) / axis.stride + 1;
  return {begin, lesser(padded / axis.stride + 1, axis.out), padded - begin * axis.stride, -axis.stride};
}

// How many elements the mean of a window is over, along one axis.
NBLA_INLINE int64_t divisor(const WindowAxis& axis, PoolWeights weights, int64_t out) {
  const int64_t start = out * axis.stride - axis.pad, margin = weights == PoolWeights::mean ? 0 : axis.pad;
  return greater(lesser(start + axis.taps, axis.in + margin) - greater(start, -margin), 1);
}

// V is a value type, as in formulas/. This divides, since n (1 / n) is not always 1.
template <class V>
NBLA_INLINE V weighted(V value, const Pool& pool, PoolWeights weights, int64_t z, int64_t y, int64_t x) {
  if (weights == PoolWeights::sum) return value;
  const auto& [depth, height, width] = pool.axes;
  return value / static_cast<float>(divisor(depth, weights, z) * divisor(height, weights, y) *
                                    divisor(width, weights, x));
}

// A pixel of the array being written, and the pixels of the other array that it is made from.
template <bool transposed>
struct Pixel {
  static NBLA_INLINE int64_t own_size(const WindowAxis& axis) { return transposed ? axis.in : axis.out; }
  static NBLA_INLINE int64_t other_size(const WindowAxis& axis) { return transposed ? axis.out : axis.in; }

  NBLA_INLINE void move(int axis, int64_t position) {
    at[axis] = position;
    links[axis] = transposed ? outputs_of(pool.axes[axis], position) : inputs_of(pool.axes[axis], position);
  }

  // Calls visit(offset in the other array, tap number, z, y, x).
  template <class Visit>
  NBLA_INLINE void for_each_link(Visit visit) const {
    const auto& [depth, height, width] = pool.axes;
    for (int64_t z = links[0].begin, tz = links[0].tap; z < links[0].end; ++z, tz += links[0].tap_step) {
      for (int64_t y = links[1].begin, ty = links[1].tap; y < links[1].end; ++y, ty += links[1].tap_step) {
        const int64_t row = ((image * other_size(depth) + z) * other_size(height) + y) * other_size(width);
        int64_t tap = (tz * height.taps + ty) * width.taps + links[2].tap;
        for (int64_t x = links[2].begin; x < links[2].end; ++x, tap += links[2].tap_step) {
          visit((row + x) * pool.channels, static_cast<float>(tap), z, y, x);
        }
      }
    }
  }

  const Pool& pool;
  int64_t image = 0, offset = 0;
  int64_t at[window_rank] = {};
  Links links[window_rank] = {};
};

// Below, load(pointer) reads a V from a pixel's place in an array. A GPU's `Pointer` may be to float16.

template <class V>
struct Largest {
  V value, tap;
};

template <class V, class Pointer, class Load>
NBLA_INLINE Largest<V> largest(const Pixel<false>& pixel, Pointer x, const Load& load) {
  V best = -__builtin_inff(), chosen = -1;
  pixel.for_each_link([&](int64_t offset, float tap, int64_t, int64_t, int64_t) {
    const V value = load(x + offset);
    const auto better = value > best || is_nan(value) || chosen < 0;
    best = select(better, value, best);
    chosen = select(better, tap, chosen);
  });
  return {best, chosen};
}

template <class V, bool chosen, bool transposed, class Pointer, class Load>
NBLA_INLINE V weighted_sum(const Pixel<transposed>& pixel, PoolWeights weights, const float* taps,
                           Pointer from, const Load& load) {
  V total = 0;
  pixel.for_each_link([&](int64_t offset, float tap, int64_t z, int64_t y, int64_t x) {
    const V value = load(from + offset);
    if (chosen) {
      total += select(load(taps + (transposed ? offset : pixel.offset)) == tap, value, 0);
    } else {
      total += transposed ? weighted(value, pixel.pool, weights, z, y, x) : value;
    }
  });
  if (chosen || transposed) return total;
  return weighted(total, pixel.pool, weights, pixel.at[0], pixel.at[1], pixel.at[2]);
}

}  // namespace nbla::kernels::pool_windows
