// A task packs the keys and values of one head, then takes a few whole rows of scores at a time.
#include "kernels/attention.hpp"

#include "core/algorithm_note.hpp"
#include "kernels/attention_rows.hpp"
#include "kernels/bfloat16.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// Under a mask, each aligned run of so many queries skips the keys that none of them needs.
constexpr int64_t masked_run = 2 * row_unit;

// The right-hand operand of several products, in memory of its own.
class PackedOperand {
 public:
  PackedOperand(const float* from, MatrixStrides strides, int64_t depth, int64_t columns)
      : memory_(4 * packed_floats(depth, columns, panel_width(columns))),
        panels_(pack_panels(from, strides, depth, columns, panel_width(columns), memory_.as<float>())) {}

  struct Extent {
    int64_t rows, depth, columns;
  };

  // c = epilogue(a this), with the first rows and columns of this.
  void multiply_into(HeadRows<float> c, const float* a, MatrixStrides strides, Extent extent,
                     const Epilogue& epilogue) const {
    for (int64_t k = 0; k < extent.depth; k += attention_sum_block) {
      Panels b = panels_;
      b.data += k * b.step;
      multiply({.rows = extent.rows,
                .columns = extent.columns,
                .depth = lesser(attention_sum_block, extent.depth - k),
                .a = a + k * strides.column,
                .a_row = strides.row,
                .a_step = strides.column,
                .b = b,
                .c = c.data,
                .c_row = c.stride},
               for_term(epilogue, c.data, k == 0, k + attention_sum_block >= extent.depth));
    }
  }

 private:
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
  const HeadRows<float> rows;
};

// How many keys, from the first on, a query needs. It is all that it sees if the mask excludes them all,
// since they then share its weight.
int64_t needed_keys(const Attention& a, const float* mask, int64_t query) {
  const int64_t visible = visible_keys(a, query);
  if (!mask) return visible;
  int64_t count = visible;
  while (count >= lanes && !any(!(Vec::load(mask + count - lanes) <= excluding_mask))) count -= lanes;
  while (count > 0 && mask[count - 1] <= excluding_mask) --count;
  return count > 0 ? count : visible;
}

// At least one, so that no product is empty.
int64_t needed_keys(const Attention& a, HeadRows<const float> mask, Range queries) {
  int64_t count = 1;
  for (int64_t query = queries.end - 1; query >= queries.begin && count < a.keys; --query)
    count = greater(count, needed_keys(a, mask[query], query));
  return count;
}

void forward_rows(const Attention& a, int64_t head, Range queries, HeadRows<float> y, float* log_sums) {
  const auto q = rows_of(a, a.q, head), k = rows_of(a, a.k, head), v = rows_of(a, a.v, head),
             mask = rows_of(a, a.mask, head);
  const PackedOperand keys(k.data, {1, k.stride}, a.depth, a.keys),
      values(v.data, {v.stride, 1}, a.keys, a.value_depth);
  const bool is_masked = a.causal || mask.data;
  const Scores scores(a, is_masked ? lesser(queries.size(), masked_run) : queries.size());
  const Scratch row_sums(4 * scores.height);
  float* sums = row_sums.as<float>();
  for (int64_t first = queries.begin, count; first < queries.end; first += count) {
    count = lesser(scores.height, queries.end - first);
    int64_t needed = a.keys;
    if (is_masked) {
      const int64_t start = first / masked_run * masked_run;
      count = lesser(count, start + masked_run - first);
      needed = needed_keys(a, mask, {start, lesser(start + masked_run, a.queries)});
    }
    keys.multiply_into(scores.rows, q[first], {q.stride, 1}, {count, a.depth, needed}, {.scale = a.scale});
    for (int64_t i = 0; i < count; ++i) {
      mask_row(scores.rows[i], mask[first + i], lesser(visible_keys(a, first + i), needed), needed);
      log_sums[first + i] = top_score(scores.rows[i], needed);
    }
    for (int64_t i = 0; i < count; ++i) sums[i] = exponentiate(scores.rows[i], needed, log_sums[first + i]);
    for (int64_t i = 0; a.zeroes_nan && i < count; ++i) {
      if (!__builtin_isnan(sums[i])) continue;
      __builtin_memset(scores.rows[i], 0, 4 * needed);
      sums[i] = 1;
    }
    for_each_vector(count, [&](int64_t i, int64_t n) {
      (Vec::load(log_sums + first + i, n) + log(Vec::load(sums + i, n))).store(log_sums + first + i, n);
    });
    values.multiply_into({y[first], y.stride}, scores.rows.data, {scores.rows.stride, 1},
                         {count, needed, a.value_depth}, {});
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
// Where queries and keys were saved in bfloat16, huge scores may even lie so far from it that exp would leave
// its range.
void softmax_gradient(float* p, float* dp, int64_t keys, float log_sum) {
  if (keys % lanes) Vec(0).store(dp + keys);
  constexpr float most_distance = 40;  // under half of that range, and more than log(keys)
  const float top = top_score(p, keys);
  const Vec factor =
      1 / exponentiate(p, keys, __builtin_fabsf(top - log_sum) > most_distance ? top : log_sum);
  const Vec mean =
      factor * blocked_sum(keys, [&](int64_t i) { return Vec::load(p + i) * Vec::load(dp + i); });
  for (int64_t i = 0; i < keys; i += lanes) {
    const Vec probability = Vec::load(p + i) * factor;
    probability.store(p + i);
    (probability * (Vec::load(dp + i) - mean)).store(dp + i);
  }
}

struct HeadGradients {
  HeadRows<float> dq, dk, dv;
};

// A head's rows as floats: where they lie, or widened from bfloat16.
class FloatRows {
 public:
  FloatRows(HeadRows<const float> floats, HeadRows<const uint16_t> saved, Range used, int64_t columns)
      : memory_(saved.data ? 4 * used.end * columns : 0),
        rows(saved.data ? HeadRows<const float>{memory_.as<float>(), columns} : floats) {
    for (int64_t row = used.begin; saved.data && row < used.end; ++row)
      widen_bfloat16(saved[row], memory_.as<float>() + row * columns, columns);
  }

 private:
  Scratch memory_;

 public:
  const HeadRows<const float> rows;
};

// dk and dv get the share of these queries.
void backward_rows(const Attention& a, const SavedHeads& saved, int64_t head, Range queries,
                   HeadRows<const float> dy, const float* log_sums, const HeadGradients& out) {
  const FloatRows wide_q(rows_of(a, a.q, head), rows_of(a, saved.q, head), queries, a.depth),
      wide_k(rows_of(a, a.k, head), rows_of(a, saved.k, head), {0, a.keys}, a.depth),
      wide_v(rows_of(a, a.v, head), rows_of(a, saved.v, head), {0, a.keys}, a.value_depth);
  const auto q = wide_q.rows, k = wide_k.rows, v = wide_v.rows, mask = rows_of(a, a.mask, head);
  const PackedOperand keys_transposed(k.data, {1, k.stride}, a.depth, a.keys),
      keys(k.data, {k.stride, 1}, a.keys, a.depth);
  const PackedOperand values_transposed(v.data, {1, v.stride}, a.value_depth, a.keys);
  const Scores p(a, queries.size()), ds(a, queries.size());
  const int64_t stride = p.rows.stride;
  for (int64_t first = queries.begin; first < queries.end; first += p.height) {
    const int64_t count = lesser(p.height, queries.end - first);
    const int64_t needed = needed_keys(a, mask, {first, first + count});
    keys_transposed.multiply_into(p.rows, q[first], {q.stride, 1}, {count, a.depth, needed},
                                  {.scale = a.scale});
    values_transposed.multiply_into(ds.rows, dy[first], {dy.stride, 1}, {count, a.value_depth, needed}, {});
    for (int64_t i = 0; i < count; ++i)
      mask_row(p.rows[i], mask[first + i], lesser(visible_keys(a, first + i), needed), needed);
    for (int64_t i = 0; i < count; ++i) softmax_gradient(p.rows[i], ds.rows[i], needed, log_sums[first + i]);

    const bool adds = first > queries.begin;
    for (int64_t key = needed; !adds && key < a.keys; ++key) {
      __builtin_memset(out.dk[key], 0, 4 * a.depth);
      __builtin_memset(out.dv[key], 0, 4 * a.value_depth);
    }
    keys.multiply_into({out.dq[first], out.dq.stride}, ds.rows.data, {stride, 1}, {count, needed, a.depth},
                       {.scale = a.scale});
    PackedOperand(q[first], {q.stride, 1}, count, a.depth)
        .multiply_into(out.dk, ds.rows.data, {1, stride}, {needed, count, a.depth},
                       {.scale = a.scale, .addend = adds ? out.dk.data : nullptr});
    PackedOperand(dy[first], {dy.stride, 1}, count, a.value_depth)
        .multiply_into(out.dv, p.rows.data, {1, stride}, {needed, count, a.value_depth},
                       {.addend = adds ? out.dv.data : nullptr});
  }
}

// Too few heads to keep the threads busy are each split by queries. A part packs the keys and values again,
// and has partial sums of `floats` for dk and dv. So beyond a few tasks, parts must be long and memory ample.
int64_t gradient_parts(int64_t heads, int64_t queries, int64_t floats) {
  constexpr int64_t few_tasks = 8, short_part = 128, many_tasks = 64, long_part = 512, most_floats = 1 << 23;
  const int64_t tasks = lesser(many_tasks, most_floats / greater(floats, 1));
  return greater(1, greater(lesser(few_tasks / heads, queries / short_part),
                            lesser(tasks / heads, queries / long_part)));
}

}  // namespace

void attention_forward(const Attention& a, Heads<float> y, float* log_sums) {
  if (a.queries <= most_unpacked_queries) return attend_with_few_queries(a, y, log_sums);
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

void attention_backward(const Attention& a, const SavedHeads& saved, Heads<const float> dy,
                        const float* log_sums, const AttentionGradients& gradients) {
  const int64_t key_floats = a.keys * a.depth, part_floats = key_floats + a.keys * a.value_depth;
  const int64_t heads = a.batch * a.heads, parts = gradient_parts(heads, a.queries, part_floats);
  note_algorithm(parts == 1 ? "attention_backward" : "attention_backward_split");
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
      backward_rows(a, saved, head, piece(a.queries, parts, task % parts), rows_of(a, dy, head),
                    log_sums + head * a.queries, out);
    }
  });
  if (parts == 1) return;
  const Outputs keys{.count = heads,
                     .rows = a.keys,
                     .columns = a.depth + a.value_depth,
                     .depth = parts,
                     .column_unit = a.depth + a.value_depth,
                     .most_columns = a.depth + a.value_depth};
  for_each_rectangle(keys, [&](int64_t head, Range rows, Range) {
    const auto add_up = [&](int64_t offset, int64_t depth, Heads<float> gradient) {
      const float* sums = partials.as<float>() + head * parts * part_floats + offset + rows.begin * depth;
      const HeadRows<float> to = rows_of(a, gradient, head);
      add_partial_sums(sums, parts, part_floats, rows.size(), depth, to[rows.begin], to.stride, {});
    };
    add_up(0, a.depth, gradients.dk);
    add_up(key_floats, a.value_depth, gradients.dv);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
