// The commonest checks of shape rules. An internal op checks all that its kernel relies on, as a public one
// does: a .nbla file can name any op, with any arguments and inputs.
#pragma once

#include "core/error.hpp"
#include "ops/base/value.hpp"

namespace nbla::ops {

inline void check_number(const char* name, int64_t number, int64_t least, int64_t most) {
  NBLA_REQUIRE(number >= least && number <= most, "{} must be from {} to {}, got {}", name, least, most,
               number);
}

// For an integer that stands for an enumerator.
template <class Enum>
void check_enumerator(const char* name, int64_t number, Enum last) {
  check_number(name, number, 0, static_cast<int64_t>(last));
}

inline void check_length(const char* name, const auto& list, int length) {
  NBLA_REQUIRE(list.size() == length, "{} must have {} entries, got {}", name, length, list.size());
}

inline void check_rank(const char* name, const Shape& shape, int rank) {
  NBLA_REQUIRE(shape.ndim() == rank, "{} must have {} axes, got shape {}", name, rank, shape);
}

// These two pass an absent input.
inline void check_shape(const char* name, const Value& x, const Shape& shape) {
  NBLA_REQUIRE(!x || x.shape() == shape, "{} must have shape {}, got {}", name, shape, x.shape());
}
inline void check_count(const char* name, const Value& x, int64_t count) {
  NBLA_REQUIRE(!x || x.shape().count() == count, "{} must have {} elements, got shape {}", name, count,
               x.shape());
}

// The form that Shape::axes gives.
inline void check_sorted_axes(const Shape& x, const IntList& axes) {
  NBLA_REQUIRE(x.axes(axes) == axes, "axes must be sorted and not negative, got {}", axes);
}

}  // namespace nbla::ops
