// What the ops share that work in other dtypes than float32.
#pragma once

#include "core/thread_pool.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {

// By NumPy's name.
DType dtype_named(std::string_view name);

// Each operand in the shape that they all broadcast to.
Values broadcast_together(Values operands);

// For a kernel whose two inputs and output have one shape.
template <class T, class Function>
void for_each_pair(const Call& call, Function function) {
  const T *a = call.in[0].data<T>(), *b = call.in[1].data<T>();
  T* y = call.out[0].data<T>();
  parallel_for(call.out[0].shape.count(), 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) y[i] = function(a[i], b[i]);
  });
}

}  // namespace nbla::ops
