// A vector for a kernel's passing tables. Its memory comes from, and goes back to, lists that the calling
// thread keeps, so a kernel that has run once allocates nothing more.
#pragma once

#include <cstddef>
#include <vector>

namespace nbla::core {

void* take_recycled(size_t bytes);
void recycle(void* memory, size_t bytes);

template <class T>
struct Recycler {
  using value_type = T;

  Recycler() = default;
  template <class Other>
  Recycler(const Recycler<Other>&) {}

  T* allocate(size_t count) { return static_cast<T*>(take_recycled(count * sizeof(T))); }
  void deallocate(T* items, size_t count) { recycle(items, count * sizeof(T)); }

  bool operator==(const Recycler&) const = default;
};

// It must not outlive the function that makes it, since the lists end with their thread.
template <class T>
using ScratchVector = std::vector<T, Recycler<T>>;

}  // namespace nbla::core
