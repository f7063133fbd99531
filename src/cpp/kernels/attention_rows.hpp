// What the kernels of attention share: finding a head's rows, and turning a row of scores into weights.
#pragma once

#include "kernels/attention.hpp"
#include "kernels/range.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {

constexpr int64_t attention_sum_block = 512;  // terms that are added one by one

// A matrix whose columns are adjacent.
template <class T>
struct HeadRows {
  T* data;
  int64_t stride;

  NBLA_INLINE T* operator[](int64_t row) const { return data + row * stride; }
};

// Query heads are numbered through the whole batch.
template <class T>
NBLA_INLINE HeadRows<T> rows_of(const Attention& attention, Heads<T> array, int64_t head) {
  if (!array.data) return {};
  const int64_t sample = head / attention.heads, own_head = head % attention.heads / array.shared_by;
  return {array.data + sample * array.batch + own_head * array.head, array.row};
}

// How many keys, from the first on, the causal flag lets a query see.
NBLA_INLINE int64_t visible_keys(const Attention& a, int64_t query) {
  return a.causal ? greater(query + 1 + a.keys - a.queries, 0) : a.keys;
}

// The sum of term(i) for i = 0, lanes, ... below `size`.
template <class Term>
NBLA_INLINE float blocked_sum(int64_t size, Term term) {
  Vec total = 0;
  for (int64_t first = 0; first < size; first += attention_sum_block) {
    Vec sum = 0;
    for (int64_t i = first; i < lesser(size, first + attention_sum_block); i += lanes) sum += term(i);
    total += sum;
  }
  return sum_of_lanes(total);
}

// Adds the mask, if any, to the first `visible` scores. The others, up to the end of the vector that holds
// the last of `keys`, then weigh nothing. The row must have a vector to spare.
NBLA_INLINE void mask_row(float* scores, const float* mask, int64_t visible, int64_t keys) {
  if (mask) {
    for_each_vector(visible, [&](int64_t i, int64_t n) {
      const Vec added = Vec::load(mask + i, n);
      select(added <= excluding_mask, added, Vec::load(scores + i, n) + added).store(scores + i);
    });
  }
  for (int64_t i = visible; i < round_up(keys, lanes); i += lanes) Vec(-__builtin_inff()).store(scores + i);
}

// Of a row that has been masked. A NaN is passed over here, and spoils the sum of the weights.
NBLA_INLINE float top_score(const float* scores, int64_t keys) {
  Vec top = -__builtin_inff();
  for (int64_t i = 0; i < keys; i += lanes) top = at_least(top, Vec::load(scores + i));
  return fold_lanes(top, [](Vec x, Vec low) { return at_least(x, low); });
}

// scores = exp(scores - shift). Returns their sum.
NBLA_INLINE float exponentiate(float* scores, int64_t keys, float shift) {
  return blocked_sum(keys, [&](int64_t i) NBLA_INLINE_LAMBDA {
    const Vec weight = exp(Vec::load(scores + i) - shift);
    weight.store(scores + i);
    return weight;
  });
}

// `attention_forward` for queries too few to repay the packing of keys and values.
void attend_with_few_queries(const Attention& attention, Heads<float> y, float* log_sums);

}  // namespace nbla::kernels::NBLA_ISA
