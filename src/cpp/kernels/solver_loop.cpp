// What solvers do to gradients before a step.
#include "kernels/solver_loop.hpp"

#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

void add_multiple(float* y, const float* x, float factor, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t used) {
    fma(factor, Vec::load(x + i, used), Vec::load(y + i, used)).store(y + i, used);
  });
}

void scale_in_place(float* x, float factor, int64_t count) {
  for_each_vector(count,
                  [&](int64_t i, int64_t used) { (factor * Vec::load(x + i, used)).store(x + i, used); });
}

double sum_of_squares(const float* x, int64_t count) {
  Vec sum = 0;
  for_each_vector(count, [&](int64_t i, int64_t used) {
    const Vec value = Vec::load(x + i, used);
    sum = fma(value, value, sum);
  });
  if (const float total = sum_of_lanes(sum); total < __builtin_inff()) return total;
  // An exploding gradient is the very one that must be clipped rightly.
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += double{x[i]} * x[i];
  return total;
}

bool has_non_finite(const float* x, int64_t count, bool infinite, bool nan) {
  Mask any_infinite = first_lanes(0), any_nan = any_infinite;
  for_each_vector(count, [&](int64_t i, int64_t used) {
    const Vec value = Vec::load(x + i, used);
    any_infinite = any_infinite || abs(value) == __builtin_inff();
    any_nan = any_nan || is_nan(value);
  });
  return (infinite && any(any_infinite)) || (nan && any(any_nan));
}

}  // namespace nbla::kernels::NBLA_ISA
