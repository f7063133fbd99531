#include "core/loop_nest.hpp"

namespace nbla::core {

LoopNest::LoopNest(const Shape& shape, const AxisOrder& order, const Layout* const* arrays, int array_count)
    : array_count_(array_count) {
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    Loop loop{shape[axis], {}};
    bool continues_outer = !loops.empty();
    for (int i = 0; i < array_count; ++i) {
      const int64_t own_axis = axis - (shape.ndim() - arrays[i]->shape.ndim());
      const bool broadcast = own_axis < 0 || arrays[i]->shape[own_axis] == 1;
      loop.strides.push_back(broadcast ? 0 : arrays[i]->strides[own_axis]);
      continues_outer = continues_outer && loops.back().strides[i] == loop.strides[i] * loop.size;
    }
    if (continues_outer) {
      loop.size *= loops.back().size;
      loops.pop_back();
    }
    loops.push_back(std::move(loop));
  }
}

LoopNest::Loop LoopNest::take(int position) {
  if (position < 0 || position >= loops.size()) return {1, SmallVector<int64_t, 16>(array_count_, 0)};
  Loop loop = std::move(loops[position]);
  loops.erase(position);
  return loop;
}

int64_t LoopNest::count() const {
  int64_t product = 1;
  for (const Loop& loop : loops) product *= loop.size;
  return product;
}

}  // namespace nbla::core
