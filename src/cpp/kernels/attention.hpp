// y = softmax(scale q k^T + mask) v, a block of queries at a time, so that the scores never leave the cache.
#pragma once

#include "kernels/dispatch.hpp"

namespace nbla::kernels {

// A (batch, heads, rows, columns) array whose columns are adjacent. Strides are in floats.
template <class T>
struct Heads {
  T* data;
  int64_t batch, head, row;
  int64_t shared_by = 1;  // so many consecutive query heads read each of its heads
};

// A mask entry this low replaces its score, which a sum would round away. Exporters write -inf or -3.4e38.
constexpr float excluding_mask = -1e30f;

// Packing a head's keys and values takes about as long as multiplying so many rows by them.
constexpr int64_t most_unpacked_queries = 8;

// q is (queries, depth), k (keys, depth), v (keys, value_depth) and y (queries, value_depth). No size is
// zero.
struct Attention {
  int64_t batch, heads, queries, keys, depth, value_depth;
  float scale;
  Heads<const float> q, k, v;
  Heads<const float> mask;  // (queries, keys), with any of its strides zero; null for none
  bool causal = false;      // query i sees the keys up to i + keys - queries
  bool zeroes_nan = false;  // a row whose softmax is NaN weighs every value by zero
};

// `log_sums` is dense (batch, heads, queries): the log of each softmax's denominator.
NBLA_KERNEL(attention_forward, void(const Attention& attention, Heads<float> y, float* log_sums));

// For up to `most_unpacked_queries`, with the bits of float16 in place of the attention's k and v. The
// results are those of the widened arrays.
NBLA_KERNEL(attend_over_float16, void(const Attention& attention, Heads<const uint16_t> k,
                                      Heads<const uint16_t> v, Heads<float> y, float* log_sums));

// dk and dv have a head for each query head, even where k and v are shared.
struct AttentionGradients {
  Heads<float> dq, dk, dv;
};
// Each that is not null is bfloat16, and stands in for the array of that name.
struct SavedHeads {
  Heads<const uint16_t> q, k, v;
};
NBLA_KERNEL(attention_backward,
            void(const Attention& attention, const SavedHeads& saved, Heads<const float> dy,
                 const float* log_sums, const AttentionGradients& gradients));

}  // namespace nbla::kernels
