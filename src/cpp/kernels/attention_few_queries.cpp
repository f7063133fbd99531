// A step of decoding reads each key and value about once, so it is bound by memory. A task reads one block of
// a head's keys and values where they lie, for all the queries that share them. The blocks' results are then
// merged, as in a softmax that is taken piece by piece.
#include "core/algorithm_note.hpp"
#include "core/thread_pool.hpp"
#include "kernels/attention_rows.hpp"
#include "kernels/float16.hpp"
#include "kernels/transpose.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// A block stays in the cache for all its queries, even if its stride is a large power of two.
constexpr int64_t block_keys = 64;

// What one block gives one query: `value_depth` weighted values, then these two numbers.
enum Statistic { top_of_block, sum_of_weights, statistic_count };

NBLA_INLINE Vec load_cached(const float* from, int64_t count) { return Vec::load(from, count); }
NBLA_INLINE Vec load_cached(const uint16_t* from, int64_t count) { return load_float16(from, count); }

// scores[j] = scale q . k[j]. The last vector is filled up with the last key's score.
template <class T>
void score_keys(const Attention& a, const float* q, HeadRows<const T> k, int64_t count, float* scores) {
  for (int64_t first = 0; first < count; first += lanes) {
    const T* keys[lanes];
    Vec sums[lanes] = {};
#pragma GCC unroll 16
    for (int j = 0; j < lanes; ++j) keys[j] = k[lesser(first + j, count - 1)];
    for_each_vector(a.depth, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
      const Vec query = Vec::load(q + i, used);
#pragma GCC unroll 16
      for (int j = 0; j < lanes; ++j) sums[j] = fma(query, load_cached(keys[j] + i, used), sums[j]);
    });
    (sums_of_lanes(sums) * a.scale).store(scores + first);
  }
}

// Some columns of y = weights v: whole vectors, but for `last_used` lanes in the last.
template <int vectors, class T>
NBLA_INLINE void weigh_columns(const float* weights, const T* v, int64_t stride, int64_t count,
                               int64_t last_used, float* y) {
  Vec sums[vectors] = {};
  for (int64_t j = 0; j < count; ++j, v += stride) {
    const Vec weight = weights[j];
#pragma GCC unroll 8
    for (int i = 0; i < vectors; ++i)
      sums[i] = fma(weight, load_cached(v + i * lanes, i + 1 < vectors ? lanes : last_used), sums[i]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < vectors; ++i) sums[i].store(y + i * lanes, i + 1 < vectors ? lanes : last_used);
}

template <class T>
void weigh_rows(const float* weights, HeadRows<const T> v, int64_t count, int64_t columns, float* y) {
  for (int64_t i = 0; i < columns;) {
    const int64_t left = columns - i;
    if (left >= 8 * lanes) {
      weigh_columns<8>(weights, v.data + i, v.stride, count, lanes, y + i);
      i += 8 * lanes;
    } else if (left >= 4 * lanes) {
      weigh_columns<4>(weights, v.data + i, v.stride, count, lanes, y + i);
      i += 4 * lanes;
    } else {
      weigh_columns<1>(weights, v.data + i, v.stride, count, lesser(left, lanes), y + i);
      i += lanes;
    }
  }
}

// Weights are taken relative to the top score, unless all are zero.
NBLA_INLINE float shift_for(float top) { return top == -__builtin_inff() ? 0 : top; }

template <class T>
class FewQueries {
 public:
  FewQueries(const Attention& attention, Heads<const T> k, Heads<const T> v)
      : a_(attention),
        k_(k),
        v_(v),
        group_(k.shared_by == v.shared_by ? k.shared_by : 1),
        groups_(a_.heads / group_),
        blocks_(ceil_div(a_.keys, block_keys)),
        partial_floats_(a_.value_depth + statistic_count),
        partials_(4 * a_.batch * a_.heads * a_.queries * blocks_ * partial_floats_) {}

  void run(Heads<float> y, float* log_sums) const {
    const int64_t cost = lesser(a_.keys, block_keys) * (a_.depth + a_.value_depth) * group_ * a_.queries;
    parallel_for(a_.batch * blocks_ * groups_, cost, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) attend(block_of(task));
    });
    parallel_for(a_.batch * a_.heads, a_.queries * blocks_ * partial_floats_,
                 [&](int64_t begin, int64_t end) {
                   const Scratch weights(4 * (blocks_ + 2 * lanes));
                   for (int64_t head = begin; head < end; ++head) {
                     for (int64_t query = 0; query < a_.queries; ++query) {
                       log_sums[head * a_.queries + query] =
                           merge(partials_of(head, query), weights.as<float>(), rows_of(a_, y, head)[query]);
                     }
                   }
                 });
  }

 private:
  struct KeyBlock {
    int64_t first_head, number, first_key, count;
  };

  // Consecutive tasks take the heads of one block, which lie side by side in a cache that grows in place.
  KeyBlock block_of(int64_t task) const {
    const int64_t sample = task / groups_ / blocks_, number = task / groups_ % blocks_;
    return {sample * a_.heads + task % groups_ * group_, number, number * block_keys,
            lesser(block_keys, a_.keys - number * block_keys)};
  }

  HeadRows<const T> rows_in(const KeyBlock& block, Heads<const T> array) const {
    const HeadRows<const T> all = rows_of(a_, array, block.first_head);
    return {all[block.first_key], all.stride};
  }

  // A row for each block.
  HeadRows<float> partials_of(int64_t head, int64_t query) const {
    return {partials_.as<float>() + (head * a_.queries + query) * blocks_ * partial_floats_, partial_floats_};
  }

  void attend(const KeyBlock& block) const {
    const HeadRows<const T> k = rows_in(block, k_), v = rows_in(block, v_);
    float scores[block_keys + lanes];
    for (int64_t head = block.first_head; head < block.first_head + group_; ++head) {
      const HeadRows<const float> q = rows_of(a_, a_.q, head), mask = rows_of(a_, a_.mask, head);
      for (int64_t query = 0; query < a_.queries; ++query) {
        float* const partial = partials_of(head, query)[block.number];
        score_keys(a_, q[query], k, block.count, scores);
        mask_row(scores, mask.data ? mask[query] + block.first_key : nullptr,
                 bounded(visible_keys(a_, query) - block.first_key, 0, block.count), block.count);
        const float top = partial[a_.value_depth + top_of_block] = top_score(scores, block.count);
        partial[a_.value_depth + sum_of_weights] = exponentiate(scores, block.count, shift_for(top));
        weigh_rows(scores, v, block.count, a_.value_depth, partial);
      }
    }
  }

  // Gives the log of the softmax's denominator.
  float merge(HeadRows<float> partials, float* weights, float* y) const {
    for (int64_t i = 0; i < blocks_; ++i) weights[i] = partials[i][a_.value_depth + top_of_block];
    mask_row(weights, nullptr, blocks_, blocks_);
    const float top = top_score(weights, blocks_);
    exponentiate(weights, blocks_, top);
    double sum = 0;
    for (int64_t i = 0; i < blocks_; ++i) sum += weights[i] * partials[i][a_.value_depth + sum_of_weights];
    if (a_.zeroes_nan && __builtin_isnan(sum)) {
      __builtin_memset(y, 0, 4 * a_.value_depth);
      return top;
    }
    for (int64_t i = 0; i < blocks_; ++i) weights[i] = static_cast<float>(weights[i] / sum);
    weigh_rows<float>(weights, {partials.data, partials.stride}, blocks_, a_.value_depth, y);
    return top + log(Vec(sum)).raw[0];
  }

  const Attention& a_;
  const Heads<const T> k_, v_;
  const int64_t group_, groups_;  // query heads that share keys and values, and such groups in a sample
  const int64_t blocks_, partial_floats_;
  const Scratch partials_;
};

}  // namespace

void attend_with_few_queries(const Attention& attention, Heads<float> y, float* log_sums) {
  note_algorithm("attention_few_queries");
  FewQueries(attention, attention.k, attention.v).run(y, log_sums);
}

void attend_over_float16(const Attention& attention, Heads<const uint16_t> k, Heads<const uint16_t> v,
                         Heads<float> y, float* log_sums) {
  note_algorithm("attention_float16_cache");
  FewQueries(attention, k, v).run(y, log_sums);
}

}  // namespace nbla::kernels::NBLA_ISA
