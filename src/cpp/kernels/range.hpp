// Ranges of indices, and how kernels cut them up.
#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

NBLA_INLINE constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
NBLA_INLINE constexpr int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

// `low` wins if the bounds cross.
NBLA_INLINE constexpr int64_t bounded(int64_t x, int64_t low, int64_t high) {
  return greater(low, lesser(x, high));
}

struct Range {
  int64_t begin, end;

  NBLA_INLINE int64_t size() const { return end - begin; }
};

// One of `parts` nearly equal pieces of [0, size), cut at multiples of `unit`.
NBLA_INLINE Range piece(int64_t size, int64_t parts, int64_t index, int64_t unit = 1) {
  if (parts == 1) return {0, size};
  const int64_t units = ceil_div(size, unit);
  return {lesser(size, units * index / parts * unit), lesser(size, units * (index + 1) / parts * unit)};
}

// The block length, a multiple of `unit`, that covers `size` in the fewest and most even blocks of about
// `limit`.
NBLA_INLINE int64_t even_block(int64_t size, int64_t limit, int64_t unit = 1) {
  if (size <= limit) return round_up(greater(size, 1), unit);
  return round_up(ceil_div(size, ceil_div(size, limit)), unit);
}

}  // namespace nbla::kernels
