#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

// Rows of floats, `stride` apart.
template <class T>
struct StridedRows {
  T* first;
  int64_t stride;
};

// y[r] += a[r] * b[r], elementwise, for `count` rows of `width` floats, on the calling thread. The rows of y
// may overlap; with a stride of 0 they are all one.
NBLA_KERNEL(add_row_products, void(StridedRows<float> y, StridedRows<const float> a,
                                   StridedRows<const float> b, int64_t count, int64_t width));

}  // namespace nbla::kernels
