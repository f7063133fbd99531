// The order in which floats are sorted and searched: both zeros are equal, and NaN comes after infinity.
#pragma once

#include <bit>
#include <cstdint>

#include "core/macros.hpp"

namespace nbla::ops {

// An integer that rises with x.
NBLA_INLINE uint32_t rank_of(float x) {
  const auto bits = std::bit_cast<int32_t>(x + 0.0f);
  return x != x ? UINT32_MAX : bits ^ ((bits >> 31) | INT32_MIN);
}

// An element's key is its rank in the upper half and its position in the lower. So no two keys are equal, and
// equal elements keep their order.
using SortKey = uint64_t;

NBLA_INLINE SortKey sort_key(float x, int64_t position, bool descending) {
  return SortKey{rank_of(x) ^ (descending ? UINT32_MAX : 0)} << 32 | position;
}

NBLA_INLINE int64_t position_of(SortKey key) { return static_cast<uint32_t>(key); }

// How many elements at the start of a sequence come before something. Halving by arithmetic leaves no branch
// to mispredict.
template <class T, class ComesBefore>
NBLA_INLINE int64_t count_before(const T* sequence, int64_t length, const ComesBefore& comes_before) {
  int64_t place = 0;
  for (int64_t left = length; left > 0; left /= 2)
    place += (left - left / 2) * comes_before(sequence[place + left / 2]);
  return place;
}

// Where `value` belongs in a sorted sequence: before the elements that equal it, or with `right` after them.
NBLA_INLINE int64_t sorted_place(const float* sequence, int64_t length, float value, bool right) {
  return count_before(sequence, length, [=](float x) {
    return value != value ? right || x == x : (right ? x <= value : x < value);
  });
}

}  // namespace nbla::ops
