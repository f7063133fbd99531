// The index arithmetic of Take, Put and Locate, for the CPU and the GPU alike.
#pragma once

#include "ops/base/op.hpp"

namespace nbla::ops {

// A table (outer, rows, inner), and the index that picks an (outer, count, inner) array from it.
struct Lookup {
  static constexpr const char* bad_row = "indices must be from 0 to {}, got {}";

  int64_t outer, rows, inner, count;
  int64_t index_width, matrices_per_group;
  const int64_t* index;
  bool strict;  // a row that is not there is an error

  Lookup(const Shape& table, const View& indices, bool is_strict)
      : outer(table[0]),
        rows(table[1]),
        inner(table[2]),
        count(indices.shape[1]),
        index_width(indices.shape[2]),
        matrices_per_group(outer / indices.shape[0]),
        index(indices.data<int64_t>()),
        strict(is_strict) {}

  NBLA_INLINE bool by_element() const { return index_width == inner; }
  NBLA_INLINE const int64_t* index_of(int64_t matrix) const {
    return index + matrix / matrices_per_group * count * index_width;
  }
  NBLA_INLINE bool has(int64_t row) const { return static_cast<uint64_t>(row) < static_cast<uint64_t>(rows); }
};

// Sums that may grow long are made in double, where its two more passes cost little beside them.
inline bool has_long_sums(int64_t terms, int64_t rows) { return terms > (1 << 15) && terms / 16 >= rows; }

constexpr const char* off_axis = "index {} is out of range for axis {}, which has size {}";

NBLA_INLINE bool is_on_axis(int64_t index, int64_t size) { return index >= -size && index < size; }

// The row-major position once one more axis is taken in. -1 stands for none, and stays.
NBLA_INLINE int64_t position_with(int64_t position, int64_t index, int64_t size) {
  return is_on_axis(index, size) && position >= 0 ? position * size + (index < 0 ? index + size : index) : -1;
}

}  // namespace nbla::ops
