#include "kernels/softmax.hpp"

#include "core/thread_pool.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

template <bool logarithm>
void softmax_row(const float* x, float* y, int64_t columns) {
  // A NaN need not win here: it spoils the sum below.
  Vec tops = -__builtin_inff();
  for_each_vector(columns, [&](int64_t i, int64_t used) {
    tops = select(first_lanes(used), at_least(tops, Vec::load(x + i, used)), tops);
  });
  const Vec top = max_of_lanes(tops);

  constexpr int64_t block = 64 * lanes;
  // For the logarithm the peaks, whose power is 1, are counted apart, lest they round the small terms away.
  double total = 0, peaks = 0;
  for (int64_t first = 0; first < columns; first += block) {
    Vec sums = 0, ones = 0;
    for_each_vector(columns - first < block ? columns - first : block, [&](int64_t i, int64_t used) {
      const Vec power = exp(Vec::load(x + first + i, used) - top);
      if (!logarithm) power.store(y + first + i, used);
      const Vec term = select(first_lanes(used), power, 0), one = logarithm ? select(term == 1, term, 0) : 0;
      sums += logarithm ? term - one : term;
      if (logarithm) ones += one;
    });
    total += sum_of_lanes(sums);
    if (logarithm) peaks += sum_of_lanes(ones);
  }

  const Vec correction = logarithm ? log1p(Vec(total + (peaks - 1))) : Vec(1 / total);
  for_each_vector(columns, [&](int64_t i, int64_t used) {
    const Vec result =
        logarithm ? Vec::load(x + i, used) - top - correction : Vec::load(y + i, used) * correction;
    result.store(y + i, used);
  });
}

}  // namespace

void softmax_rows(const float* x, float* y, int64_t rows, int64_t columns, bool logarithm) {
  const auto softmax = logarithm ? softmax_row<true> : softmax_row<false>;
  parallel_for(rows, 4 * round_up(columns, 4 * lanes), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) softmax(x + row * columns, y + row * columns, columns);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
