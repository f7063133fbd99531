// A task packs the keys and values of one head, then takes a few whole rows of scores at a time.
#include "kernels/attention.hpp"

#include "core/algorithm_note.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/tasks.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int64_t sum_block = 512;  // terms that are added one by one

// A matrix whose columns are adjacent.
template <class T>
struct Rows {
  T* data;
  int64_t stride;

  T* operator[](int64_t row) const { return data + row * stride; }
};

// Heads are numbered through the whole batch.
template <class T>
Rows<T> rows_of(const Attention& attention, Heads<T> array, int64_t head) {
  if (!array.data) return {};
  return {array.data + head / attention.heads * array.batch + head % attention.heads * array.head, array.row};
}

// The right-hand operand of several products, in memory of its own.
class Operand {
 public:
  Operand(const float* from, MatrixStrides strides, int64_t depth, int64_t columns)
      : depth_(depth),
        columns_(columns),
        memory_(4 * packed_floats(depth, columns, panel_width(columns))),
        panels_(pack_panels(from, strides, depth, columns, panel_width(columns), memory_.as<float>())) {}

  // c = epilogue(a this), for `rows` rows.
  void multiply_into(Rows<float> c, const float* a, MatrixStrides strides, int64_t rows,
                     const Epilogue& epilogue) const {
    for (int64_t k = 0; k < depth_; k += sum_block) {
      Panels b = panels_;
      b.data += k * b.step;
      multiply({.rows = rows,
                .columns = columns_,
                .depth = lesser(sum_block, depth_ - k),
                .a = a + k * strides.column,
                .a_row = strides.row,
                .a_step = strides.column,
                .b = b,
                .c = c.data,
                .c_row = c.stride},
               for_term(epilogue, c.data, k == 0, k + sum_block >= depth_));
    }
  }

 private:
  int64_t depth_, columns_;
  Scratch memory_;
  Panels panels_;
};

// Room for a number for each key and each of a few queries.
class Scores {
 public:
  Scores(const Attention& attention, int64_t queries)
      : height(even_block(queries, attention.keys <= 512 ? 6 * row_unit : 2 * row_unit)),
        memory_(4 * height * spread_stride(attention.keys)),
        rows{memory_.as<float>(), spread_stride(attention.keys)} {}

  const int64_t height;

 private:
  Scratch memory_;

 public:
  const Rows<float> rows;
};

// The sum of term(i) for i = 0, lanes, ... below `size`.
template <class Term>
NBLA_INLINE float blocked_sum(int64_t size, Term term) {
  Vec total = 0;
  for (int64_t first = 0; first < size; first += sum_block) {
    Vec sum = 0;
    for (int64_t i = first; i < lesser(size, first + sum_block); i += lanes) sum += term(i);
    total += sum;
  }
  return sum_of_lanes(total);
}

// Adds the mask, if any, and fills up the last vector with scores that weigh nothing.
NBLA_INLINE void mask_row(float* scores, const float* mask, int64_t keys) {
  if (mask) {
    for_each_vector(keys, [&](int64_t i, int64_t n) {
      (Vec::load(scores + i, n) + Vec::load(mask + i, n)).store(scores + i);
    });
  }
  if (keys % lanes) Vec(-__builtin_inff()).store(scores + keys);
}

// scores = exp(scores - shift). Returns their sum.
NBLA_INLINE float exponentiate(float* scores, int64_t keys, float shift) {
  return blocked_sum(keys, [&](int64_t i) NBLA_INLINE_LAMBDA {
    const Vec weight = exp(Vec::load(scores + i) - shift);
    weight.store(scores + i);
    return weight;
  });
}

void forward_rows(const Attention& a, int64_t head, Range queries, Rows<float> y, float* log_sums) {
  const auto q = rows_of(a, a.q, head), k = rows_of(a, a.k, head), v = rows_of(a, a.v, head),
             mask = rows_of(a, a.mask, head);
  const Operand keys(k.data, {1, k.stride}, a.depth, a.keys),
      values(v.data, {v.stride, 1}, a.keys, a.value_depth);
  const Scores scores(a, queries.size());
  const Scratch row_sums(4 * scores.height);
  float* sums = row_sums.as<float>();
  for (int64_t first = queries.begin; first < queries.end; first += scores.height) {
    const int64_t count = lesser(scores.height, queries.end - first);
    keys.multiply_into(scores.rows, q[first], {q.stride, 1}, count, {.scale = a.scale});
    for (int64_t i = 0; i < count; ++i) {
      mask_row(scores.rows[i], mask[first + i], a.keys);
      Vec top = -__builtin_inff();  // a NaN is passed over here, and spoils the sum
      for (int64_t j = 0; j < a.keys; j += lanes) top = at_least(top, Vec::load(scores.rows[i] + j));
      log_sums[first + i] = fold_lanes(top, [](Vec x, Vec low) { return at_least(x, low); });
    }
    for (int64_t i = 0; i < count; ++i) sums[i] = exponentiate(scores.rows[i], a.keys, log_sums[first + i]);
    for (int64_t i = 0; a.zeroes_nan && i < count; ++i) {
      if (!__builtin_isnan(sums[i])) continue;
      __builtin_memset(scores.rows[i], 0, 4 * a.keys);
      sums[i] = 1;
    }
    for_each_vector(count, [&](int64_t i, int64_t n) {
      (Vec::load(log_sums + first + i, n) + log(Vec::load(sums + i, n))).store(log_sums + first + i, n);
    });
    values.multiply_into({y[first], y.stride}, scores.rows.data, {scores.rows.stride, 1}, count, {});
    for (int64_t i = 0; i < count; ++i) {
      float* row = y[first + i];
      const Vec factor = 1 / sums[i];
      for_each_vector(a.value_depth,
                      [&](int64_t j, int64_t n) { (Vec::load(row + j, n) * factor).store(row + j, n); });
    }
  }
}

// Turns a row of scores into probabilities p, and their gradient dp into that of the scores, p (dp - p . dp).
// The probabilities are normalised again, because a log_sum beside a large mask has lost its last digits.
void softmax_gradient(float* p, float* dp, int64_t keys, float log_sum) {
  if (keys % lanes) Vec(0).store(dp + keys);
  const Vec factor = 1 / exponentiate(p, keys, log_sum);
  const Vec mean =
      factor * blocked_sum(keys, [&](int64_t i) { return Vec::load(p + i) * Vec::load(dp + i); });
  for (int64_t i = 0; i < keys; i += lanes) {
    const Vec probability = Vec::load(p + i) * factor;
    probability.store(p + i);
    (probability * (Vec::load(dp + i) - mean)).store(dp + i);
  }
}

struct HeadGradients {
  Rows<float> dq, dk, dv;
};

// dk and dv get the share of these queries.
void backward_rows(const Attention& a, int64_t head, Range queries, Rows<const float> dy,
                   const float* log_sums, const HeadGradients& out) {
  const auto q = rows_of(a, a.q, head), k = rows_of(a, a.k, head), v = rows_of(a, a.v, head),
             mask = rows_of(a, a.mask, head);
  const Operand keys_transposed(k.data, {1, k.stride}, a.depth, a.keys),
      keys(k.data, {k.stride, 1}, a.keys, a.depth);
  const Operand values_transposed(v.data, {1, v.stride}, a.value_depth, a.keys);
  const Scores p(a, queries.size()), ds(a, queries.size());
  const int64_t stride = p.rows.stride;
  for (int64_t first = queries.begin; first < queries.end; first += p.height) {
    const int64_t count = lesser(p.height, queries.end - first);
    keys_transposed.multiply_into(p.rows, q[first], {q.stride, 1}, count, {.scale = a.scale});
    values_transposed.multiply_into(ds.rows, dy[first], {dy.stride, 1}, count, {});
    for (int64_t i = 0; i < count; ++i) mask_row(p.rows[i], mask[first + i], a.keys);
    for (int64_t i = 0; i < count; ++i) softmax_gradient(p.rows[i], ds.rows[i], a.keys, log_sums[first + i]);

    const bool adds = first > queries.begin;
    keys.multiply_into({out.dq[first], out.dq.stride}, ds.rows.data, {stride, 1}, count, {.scale = a.scale});
    Operand(q[first], {q.stride, 1}, count, a.depth)
        .multiply_into(out.dk, ds.rows.data, {1, stride}, a.keys,
                       {.scale = a.scale, .addend = adds ? out.dk.data : nullptr});
    Operand(dy[first], {dy.stride, 1}, count, a.value_depth)
        .multiply_into(out.dv, p.rows.data, {1, stride}, a.keys, {.addend = adds ? out.dv.data : nullptr});
  }
}

}  // namespace

void attention_forward(const Attention& a, Heads<float> y, float* log_sums) {
  note_algorithm("attention");
  const Outputs outputs{.count = a.batch * a.heads,
                        .rows = a.queries,
                        .columns = a.keys,
                        .depth = a.depth + a.value_depth,
                        .column_unit = a.keys,
                        .most_columns = a.keys};
  for_each_rectangle(outputs, [&](int64_t head, Range queries, Range) {
    forward_rows(a, head, queries, rows_of(a, y, head), log_sums + head * a.queries);
  });
}

void attention_backward(const Attention& a, Heads<const float> dy, const float* log_sums,
                        const AttentionGradients& gradients) {
  // Too few heads to keep the threads busy are each split by queries, with partial sums for dk and dv.
  constexpr int64_t enough_tasks = 8, least_queries = 128;
  const int64_t heads = a.batch * a.heads,
                parts = greater(1, lesser(enough_tasks / heads, a.queries / least_queries));
  note_algorithm(parts == 1 ? "attention_backward" : "attention_backward_split");
  const int64_t key_floats = a.keys * a.depth, part_floats = key_floats + a.keys * a.value_depth;
  const Scratch partials(parts == 1 ? 0 : 4 * heads * parts * part_floats);

  parallel_for(heads * parts, a.queries / parts * part_floats / 4, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t head = task / parts;
      HeadGradients out{rows_of(a, gradients.dq, head), rows_of(a, gradients.dk, head),
                        rows_of(a, gradients.dv, head)};
      if (parts > 1) {
        out.dk = {partials.as<float>() + task * part_floats, a.depth};
        out.dv = {out.dk.data + key_floats, a.value_depth};
      }
      backward_rows(a, head, piece(a.queries, parts, task % parts), rows_of(a, dy, head),
                    log_sums + head * a.queries, out);
    }
  });
  for (int64_t head = 0; parts > 1 && head < heads; ++head) {
    const float* sums = partials.as<float>() + head * parts * part_floats;
    const Rows<float> dk = rows_of(a, gradients.dk, head), dv = rows_of(a, gradients.dv, head);
    add_partial_sums(sums, parts, part_floats, a.keys, a.depth, dk.data, dk.stride, {});
    add_partial_sums(sums + key_floats, parts, part_floats, a.keys, a.value_depth, dv.data, dv.stride, {});
  }
}

}  // namespace nbla::kernels::NBLA_ISA
