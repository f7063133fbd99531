#pragma once

#include "core/layout.hpp"

namespace nbla::core {

// The loops that walk several arrays of one shape together, as few and as long as their strides allow.
class LoopNest {
 public:
  struct Loop {
    int64_t size;
    SmallVector<int64_t, 8> strides;  // one for each array
  };

  // `order` lists the axes to walk, outermost first. Arrays of lower rank, or with axes of size 1, broadcast.
  LoopNest(const Shape& shape, const AxisOrder& order, const Layout* const* arrays, int array_count);
  explicit LoopNest(int array_count) : array_count_(array_count) {}

  SmallVector<Loop, 4> loops;  // outermost first; none has size 1

  // Removes a loop and returns it. With `position` out of range, returns one of size 1.
  Loop take(int position);
  Loop take_innermost() { return take(loops.size() - 1); }

  int64_t count() const;
  // Adds to offsets[i] the offset in array i of iteration number `index`.
  void locate(int64_t index, int64_t* offsets) const {
    for (int level = loops.size() - 1; level >= 0 && index > 0; --level) {
      const Loop& loop = loops[level];
      const int64_t step = level ? index % loop.size : index;
      for (int i = 0; i < array_count_; ++i) offsets[i] += step * loop.strides[i];
      if (level) index /= loop.size;
    }
  }

 private:
  int array_count_;
};

}  // namespace nbla::core
