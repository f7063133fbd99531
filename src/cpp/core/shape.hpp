#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

#include "core/small_vector.hpp"

namespace nbla::core {

// Sizes, axes, strides: any short list of integers.
using IntList = SmallVector<int64_t, 6>;
using FloatList = SmallVector<double, 4>;

// As Python prints a tuple.
std::string to_text(const IntList& list);

// 0, 1, ..., count - 1.
IntList iota(int64_t count);

// The size of each axis. `size()` is the number of axes, as in any list; `count()` that of the elements.
class Shape : public IntList {
 public:
  static constexpr int max_rank = 64;

  using IntList::IntList;
  Shape() = default;
  Shape(IntList sizes) : IntList(std::move(sizes)) {}

  int ndim() const { return size(); }
  int64_t count() const { return count(0, ndim()); }
  int64_t count(int begin, int end) const {
    int64_t product = 1;
    for (int axis = begin; axis < end; ++axis) product *= (*this)[axis];
    return product;
  }

  // These two take negative axes.
  int64_t dim(int axis) const { return (*this)[axis < 0 ? axis + ndim() : axis]; }
  Shape with_dim(int axis, int64_t size) const;

  Shape slice(int begin, int end) const { return Shape(data() + begin, data() + end); }
  Shape permuted(const IntList& axes) const;
  friend Shape operator+(Shape a, const IntList& b) {
    a.append(b);
    return a;
  }

  // A caller's axis, which may count from the end, as an index. Raises, naming `argument`, if there is none.
  int axis(int64_t axis, const char* argument = "axis") const;
  // The same for a list without repeats; the result is sorted.
  IntList axes(const IntList& axes, const char* argument = "axes") const;
  // A position between axes, from 0 to ndim.
  int boundary(int64_t axis, const char* argument) const;

  // Raises if a size is negative, or if offsets into such an array could overflow.
  void validate() const;

  // Programs know a shape as a std::vector<int64_t>. The templates keep `{1, 2}` and `0` from being
  // ambiguous.
  template <std::same_as<std::vector<int64_t>> Vector>
  Shape(const Vector& sizes) : IntList(sizes.begin(), sizes.end()) {}
  operator std::vector<int64_t>() const { return {begin(), end()}; }
  template <std::same_as<std::vector<int64_t>> Vector>
  friend bool operator==(const Shape& a, const Vector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

  const int64_t& at(int64_t axis) const;
  int64_t& at(int64_t axis) { return const_cast<int64_t&>(std::as_const(*this).at(axis)); }
  const int64_t& front() const { return at(0); }
  int64_t& front() { return at(0); }
  const int64_t* cbegin() const { return begin(); }
  const int64_t* cend() const { return end(); }
  auto rbegin() const { return std::reverse_iterator(end()); }
  auto rend() const { return std::reverse_iterator(begin()); }

  using IntList::erase, IntList::insert;
  template <std::contiguous_iterator Position>
  void insert(Position position, int64_t size) {
    insert(position - data(), size);
  }
  template <std::contiguous_iterator Position, std::forward_iterator Iterator>
  void insert(Position position, Iterator first, Iterator last) {
    int64_t axis = position - data();
    for (const int64_t size : IntList(first, last)) insert(axis++, size);
  }
  template <std::contiguous_iterator Position>
  void erase(Position position) {
    erase(position - data());
  }
  template <std::contiguous_iterator Position>
  void erase(Position first, Position last) {
    for (int64_t axis = last - data(); axis > first - data();) erase(--axis);
  }
};

// NumPy's rule: align the last axes, and stretch those of size 1. False, with `shape` half done, on a
// mismatch.
bool broadcast_into(Shape& shape, const Shape& other);

}  // namespace nbla::core
