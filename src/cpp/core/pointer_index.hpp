#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace nbla::core {

// Numbers objects by their address, in the order they are first seen. Graph walks use it instead of marks
// on the nodes, so that walks can nest and share nodes.
class PointerIndex {
 public:
  static constexpr int absent = -1;

  int size() const { return size_; }
  int find(const void* pointer) const { return slots_[position(pointer)].number; }

  // The number of `pointer`; it equals the old size if the pointer is new.
  int insert(const void* pointer) {
    Slot& slot = slots_[position(pointer)];
    if (slot.pointer) return slot.number;
    slot = {pointer, size_++};
    if (2 * static_cast<size_t>(size_) > slots_.size()) grow();
    return size_ - 1;
  }
  bool insert_new(const void* pointer) {
    const int before = size_;
    return insert(pointer) == before;
  }

 private:
  struct Slot {
    const void* pointer = nullptr;
    int number = absent;
  };

  size_t position(const void* pointer) const {
    const size_t mask = slots_.size() - 1;
    size_t i =
        (reinterpret_cast<uintptr_t>(pointer) * 0x9e3779b97f4a7c15u >> 32) & mask;  // Fibonacci hashing
    while (slots_[i].pointer && slots_[i].pointer != pointer) i = (i + 1) & mask;
    return i;
  }

  void grow() {
    std::vector<Slot> old(4 * slots_.size());
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.pointer) slots_[position(slot.pointer)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(64);
  int size_ = 0;
};

}  // namespace nbla::core
