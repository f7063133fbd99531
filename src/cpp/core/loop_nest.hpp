#pragma once

#include "core/layout.hpp"

namespace nbla::core {

// The loops that walk several arrays of one shape together, as few and as long as their strides allow.
class LoopNest {
 public:
  struct Loop {
    int64_t size;
    SmallVector<int64_t, 16> strides;  // one for each array
  };

  // `order` lists the axes to walk, outermost first. Arrays of lower rank, or with axes of size 1, broadcast.
  LoopNest(const Shape& shape, const AxisOrder& order, const Layout* const* arrays, int array_count);
  explicit LoopNest(int array_count) : array_count_(array_count) {}

  SmallVector<Loop, 6> loops;  // outermost first; none has size 1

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

  // Walks the iterations from `index` on, and starts over after the last. It keeps the offsets up to date.
  class Cursor {
   public:
    Cursor(const LoopNest& nest, int64_t index, int64_t* offsets) : nest_(nest), offsets_(offsets) {
      nest.locate(index, offsets);
      steps_.resize(nest.loops.size());
      for (int level = steps_.size() - 1; level >= 0 && index > 0; --level) {
        steps_[level] = index % nest.loops[level].size;
        index /= nest.loops[level].size;
      }
    }

    void advance() {
      for (int level = steps_.size() - 1; level >= 0; --level) {
        const Loop& loop = nest_.loops[level];
        const int64_t move = ++steps_[level] < loop.size ? 1 : 1 - std::exchange(steps_[level], 0);
        for (int i = 0; i < nest_.array_count_; ++i) offsets_[i] += move * loop.strides[i];
        if (move == 1) return;
      }
    }

   private:
    const LoopNest& nest_;
    int64_t* offsets_;
    IntList steps_;
  };

 private:
  int array_count_;
};

}  // namespace nbla::core
