#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <new>
#include <utility>

namespace nbla::core {

// A vector whose first N elements live inside the object, so that shapes and operand lists do not allocate.
template <class T, int N>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() {}
  explicit SmallVector(int64_t count, const T& value = T()) { resize(count, value); }
  SmallVector(std::initializer_list<T> items) { append(items); }
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    for (; first != last; ++first) emplace_back(*first);
  }
  SmallVector(const SmallVector& other) { append(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other);
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return items_; }
  const T* data() const { return items_; }
  T* begin() { return items_; }
  const T* begin() const { return items_; }
  T* end() { return items_ + size_; }
  const T* end() const { return items_ + size_; }
  T& operator[](int64_t i) { return items_[checked(i)]; }
  const T& operator[](int64_t i) const { return items_[checked(i)]; }
  T& back() { return items_[checked(size_ - 1)]; }
  const T& back() const { return items_[checked(size_ - 1)]; }
  bool contains(const T& item) const { return std::find(begin(), end(), item) != end(); }

  template <class... Args>
  T& emplace_back(Args&&... args) {
    if (size_ == capacity_) [[unlikely]] {
      T item(std::forward<Args>(args)...);  // the arguments may refer to elements that are about to move
      reserve(2 * capacity_);
      return *new (items_ + size_++) T(std::move(item));
    }
    T* item = new (items_ + size_) T(std::forward<Args>(args)...);
    ++size_;
    return *item;
  }
  void push_back(const T& item) { emplace_back(item); }
  void push_back(T&& item) { emplace_back(std::move(item)); }
  void pop_back() { items_[--size_].~T(); }

  template <class Range>
  void append(const Range& items) {
    reserve(size_ + static_cast<int>(items.size()));
    T* slot = end();
    for (const auto& item : items) new (slot++) T(item);
    size_ = static_cast<int>(slot - items_);
  }
  void insert(int64_t position, T item) {
    push_back(std::move(item));
    std::rotate(begin() + position, end() - 1, end());
  }
  void erase(int64_t position) {
    std::move(begin() + position + 1, end(), begin() + position);
    pop_back();
  }
  void resize(int64_t count, const T& value = T()) {
    while (size_ > count) pop_back();
    while (size_ < count) emplace_back(value);
  }
  void clear() {
    std::destroy(begin(), end());
    size_ = 0;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  // No sanitizer can see an index that misses the elements but stays inside the object.
  [[gnu::always_inline]] int64_t checked(int64_t i) const {
    assert(i >= 0 && i < size_);
    return i;
  }

  T* inline_items() { return reinterpret_cast<T*>(inline_); }

  void reserve(int capacity) {
    if (capacity > capacity_) [[unlikely]]
      grow(std::max(capacity, 2 * capacity_));
  }

  [[gnu::noinline]] void grow(int capacity) {
    T* larger = static_cast<T*>(::operator new(capacity * sizeof(T)));
    std::uninitialized_move(begin(), end(), larger);
    release();
    items_ = larger;
    capacity_ = capacity;
  }

  void release() {
    std::destroy(begin(), end());
    if (capacity_ > N) ::operator delete(items_);
  }

  void take(SmallVector& other) {
    size_ = other.size_;
    capacity_ = std::exchange(other.capacity_, N);
    if (capacity_ > N) {
      items_ = std::exchange(other.items_, other.inline_items());
      other.size_ = 0;
    } else {
      items_ = inline_items();
      for (int i = 0; i < size_; ++i) new (items_ + i) T(std::move(other[i]));
      other.clear();
    }
  }

  T* items_ = inline_items();
  int size_ = 0;
  int capacity_ = N;
  alignas(T) unsigned char inline_[N * sizeof(T)];
};

}  // namespace nbla::core
