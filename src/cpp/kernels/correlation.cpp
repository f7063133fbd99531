#include "kernels/correlation.hpp"

#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

void add_row_products(StridedRows<float> y, StridedRows<const float> a, StridedRows<const float> b,
                      int64_t count, int64_t width) {
  const auto add_product = [&](int64_t row, int64_t i, int64_t used, Vec sum) NBLA_INLINE_LAMBDA {
    return fma(Vec::load(a.first + row * a.stride + i, used), Vec::load(b.first + row * b.stride + i, used),
               sum);
  };
  if (y.stride != 0) {
    for (int64_t row = 0; row < count; ++row) {
      float* const to = y.first + row * y.stride;
      for_each_vector(width, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
        add_product(row, i, used, Vec::load(to + i, used)).store(to + i, used);
      });
    }
    return;
  }
  for_each_vector(width, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
    Vec even = Vec::load(y.first + i, used), odd = 0;
    for (int64_t row = 0; row + 1 < count; row += 2) {
      even = add_product(row, i, used, even);
      odd = add_product(row + 1, i, used, odd);
    }
    if (count % 2) even = add_product(count - 1, i, used, even);
    (even + odd).store(y.first + i, used);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
