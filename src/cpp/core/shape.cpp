#include "core/shape.hpp"

#include "core/error.hpp"

namespace nbla::core {

std::string to_text(const IntList& list) {
  std::string text = "(";
  for (int i = 0; i < list.size(); ++i) text.append(i ? ", " : "").append(to_text(list[i]));
  return text + (list.size() == 1 ? ",)" : ")");
}

IntList iota(int64_t count) {
  IntList list;
  for (int64_t i = 0; i < count; ++i) list.push_back(i);
  return list;
}

Shape Shape::with_dim(int axis, int64_t size) const {
  Shape result = *this;
  result[axis < 0 ? axis + ndim() : axis] = size;
  return result;
}

Shape Shape::permuted(const IntList& axes) const {
  Shape result;
  for (const int64_t axis : axes) result.push_back((*this)[axis]);
  return result;
}

int Shape::axis(int64_t axis, const char* argument) const {
  NBLA_REQUIRE(ndim() > 0, "{} is {}, but shape () has no axes", argument, axis);
  NBLA_REQUIRE(axis >= -ndim() && axis < ndim(), "{} must be from {} to {} for shape {}, got {}", argument,
               -ndim(), ndim() - 1, *this, axis);
  return static_cast<int>(axis < 0 ? axis + ndim() : axis);
}

IntList Shape::axes(const IntList& axes, const char* argument) const {
  IntList result;
  for (const int64_t given : axes) {
    const int index = axis(given, argument);
    NBLA_REQUIRE(!result.contains(index), "{} must not repeat an axis, got {}", argument, axes);
    result.insert(std::lower_bound(result.begin(), result.end(), index) - result.begin(), index);
  }
  return result;
}

int Shape::boundary(int64_t axis, const char* argument) const {
  NBLA_REQUIRE(axis >= -ndim() && axis <= ndim(), "{} must be from {} to {} for shape {}, got {}", argument,
               -ndim(), ndim(), *this, axis);
  return static_cast<int>(axis < 0 ? axis + ndim() : axis);
}

const int64_t& Shape::at(int64_t axis) const {
  if (axis < 0 || axis >= ndim()) fail(Exception::Kind::index, "shape {} has no axis {}", *this, axis);
  return (*this)[axis];
}

void Shape::validate() const {
  constexpr int64_t most_elements = int64_t{1} << 48;
  NBLA_REQUIRE(ndim() <= max_rank, "an array may have at most {} axes, got {}", max_rank, ndim());
  int64_t product = 1;
  for (const int64_t size : *this) {
    NBLA_REQUIRE(size >= 0, "a shape must have no negative size, got {}", *this);
    const bool overflows = __builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product);
    NBLA_REQUIRE(!overflows && product <= most_elements, "shape {} has more than 2^48 elements", *this);
  }
}

bool broadcast_into(Shape& shape, const Shape& other) {
  while (shape.ndim() < other.ndim()) shape.insert(0, 1);
  const int offset = shape.ndim() - other.ndim();
  for (int axis = 0; axis < other.ndim(); ++axis) {
    int64_t& size = shape[offset + axis];
    if (size == 1) size = other[axis];
    if (other[axis] != 1 && other[axis] != size) return false;
  }
  return true;
}

}  // namespace nbla::core
