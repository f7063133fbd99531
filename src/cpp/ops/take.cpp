#include "ops/take.hpp"

#include <cstring>

#include "core/copy.hpp"
#include "core/scratch_vector.hpp"
#include "core/thread_pool.hpp"
#include "kernels/tiles.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/lookup.hpp"
#include "schema/gather.hpp"

namespace nbla::ops {
namespace {

bool has_row(const Lookup& lookup, int64_t row) {
  if (lookup.has(row)) [[likely]]
    return true;
  NBLA_REQUIRE(!lookup.strict, Lookup::bad_row, lookup.rows - 1, row);
  return false;
}

void check_lookup(const Shape& x, const Shape& index) {
  NBLA_REQUIRE(x.ndim() == 3 && index.ndim() == 3 && (index[2] == 1 || index[2] == x[2]) &&
                   (x[0] == 0 || (index[0] > 0 && x[0] % index[0] == 0)),
               "an index of shape {} does not fit an array of shape {}", index, x);
}

// Fills rows [begin, end) of one matrix of the result.
template <class Word>
void take_range(const Lookup& lookup, const int64_t* index, const Word* x, Word* y, int64_t begin,
                int64_t end) {
  const int64_t inner = lookup.inner;
  if (inner == 1) {
    for (int64_t i = begin; i < end; ++i) y[i] = has_row(lookup, index[i]) ? x[index[i]] : 0;
    return;
  }
  for (int64_t i = begin; i < end; ++i) {
    Word* to = y + i * inner;
    if (lookup.by_element()) {
      const int64_t* rows = index + i * inner;
      for (int64_t j = 0; j < inner; ++j) to[j] = has_row(lookup, rows[j]) ? x[rows[j] * inner + j] : 0;
    } else if (has_row(lookup, index[i])) {
      std::memcpy(to, x + index[i] * inner, inner * sizeof(Word));
    } else {
      std::fill_n(to, inner, 0);
    }
  }
}

template <class Word>
void take_words(const Lookup& lookup, const View& x, const View& y) {
  const int64_t count = lookup.count;
  parallel_for(lookup.outer * count, 2 * lookup.inner + 4, [&](int64_t begin, int64_t end) {
    for (int64_t matrix = begin / count; matrix * count < end; ++matrix) {
      const int64_t first = matrix * count;
      take_range(lookup, lookup.index_of(matrix), x.data<Word>() + matrix * lookup.rows * lookup.inner,
                 y.data<Word>() + first * lookup.inner, std::max<int64_t>(begin - first, 0),
                 std::min(end - first, count));
    }
  });
}

void take(const Lookup& lookup, const View& x, const View& y) {
  switch (size_of(x.dtype)) {
    case 1: return take_words<uint8_t>(lookup, x, y);
    case 2: return take_words<uint16_t>(lookup, x, y);
    case 4: return take_words<uint32_t>(lookup, x, y);
    default: return take_words<uint64_t>(lookup, x, y);
  }
}

// Threads share out the destination, so that each element gets its terms in one order. Part `part` of a
// matrix is a band of its columns if each element has an index, and else a band of its rows.
template <class Sum>
void put_part(const Lookup& lookup, const int64_t* index, const float* x, Sum* y, bool add, int64_t part,
              int64_t parts) {
  const int64_t inner = lookup.inner, extent = lookup.by_element() ? inner : lookup.rows;
  const int64_t begin = extent * part / parts, end = extent * (part + 1) / parts;
  const auto write = [add](Sum& to, float value) { to = add ? to + value : value; };
  if (lookup.by_element()) {
    for (int64_t i = 0; i < lookup.count; ++i, index += inner, x += inner) {
      for (int64_t j = begin; j < end; ++j) {
        if (has_row(lookup, index[j])) write(y[index[j] * inner + j], x[j]);
      }
    }
    return;
  }
  const auto accumulate = kernels::tile_kernels().accumulate;
  for (int64_t i = 0; i < lookup.count; ++i, x += inner) {
    if (!has_row(lookup, index[i]) || index[i] < begin || index[i] >= end) continue;
    Sum* to = y + index[i] * inner;
    if constexpr (std::is_same_v<Sum, float>) {
      if (inner >= 8) {
        add ? accumulate(kernels::Reduction::sum, x, to, inner) : void(std::copy_n(x, inner, to));
        continue;
      }
    }
    for (int64_t j = 0; j < inner; ++j) write(to[j], x[j]);
  }
}

template <class Sum>
void put(const Lookup& lookup, const float* x, Sum* y, bool add) {
  constexpr int64_t narrowest_band = 16;
  const int64_t parts =
      std::clamp<int64_t>(lookup.inner / narrowest_band, 1, ceil_div(thread_count(), lookup.outer));
  const int64_t cost = lookup.count * (3 * lookup.inner + 4) / parts + 8;
  parallel_for(lookup.outer * parts, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t matrix = task / parts;
      put_part(lookup, lookup.index_of(matrix), x + matrix * lookup.count * lookup.inner,
               y + matrix * lookup.rows * lookup.inner, add, task % parts, parts);
    }
  });
}

Shape table_shape(const Shape& shape, int axes) {
  return {1, shape.count(0, axes), shape.count(axes, shape.ndim())};
}

Shape as_index(const Shape& positions) { return {1, positions.count(), 1}; }

}  // namespace

struct Take : Kernel<schema::Take> {
  Types infer(const Values& in) const override {
    check_lookup(in[0].shape(), in[1].shape());
    return {{in[0].shape().with_dim(1, in[1].dim(1)), in[0].dtype()}};
  }
  void run(const Call& call) const override {
    take(Lookup(call.in[0].shape, call.in[1], strict), call.in[0], call.out[0]);
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override {
    g.add(0, emit(schema::Put{g.input_shape(0)[1], true, strict}, g.dy(), g.input(1)));
  }
};
NBLA_DEFINE_OP(Take)

struct Put : Kernel<schema::Put> {
  Types infer(const Values& in) const override {
    check_lookup(in[0].shape(), in[1].shape());
    const Shape y = in[0].shape().with_dim(1, rows);
    NBLA_REQUIRE(in[0].dim(1) == in[1].dim(1) && (!in[2] || in[2].shape() == y),
                 "x {} does not fit an index of shape {} and a result of shape {}", in[0].shape(),
                 in[1].shape(), y);
    return {{y}};
  }
  void arrange(Arrangement& a) const override {
    if (a.has_input(2)) a.accept_any(2);
  }

  bool sums_in_double(const Call& call) const { return add && has_long_sums(call.in[0].shape[1], rows); }
  int64_t workspace(const Call& call) const override {
    return sums_in_double(call) ? call.out[0].shape.count() * size_of(DType::float64) : 0;
  }
  void run(const Call& call) const override {
    const View& y = call.out[0];
    const Lookup lookup(y.shape, call.in[1], strict);
    const View sums = sums_in_double(call) ? View(Layout::dense(y.shape), DType::float64, call.workspace) : y;
    call.has(2) ? copy(call.in[2], sums) : fill(sums, 0);
    if (sums.dtype == DType::float32) return put(lookup, call.in[0].data(), y.data(), add);
    put(lookup, call.in[0].data(), sums.data<double>(), add);
    copy(sums, y);
  }

  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override {
    if (g.wants(0)) g.add(0, emit(schema::Take{strict}, g.dy(), g.input(1)));
    if (!g.wants(2)) return;
    const schema::Put erase{rows, false, strict};
    g.add(2, add ? g.dy() : emit(erase, constant(g.input_shape(0), 0), g.input(1), g.dy()));
  }
};
NBLA_DEFINE_OP(Put)

struct Locate : Kernel<schema::Locate> {
  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    Shape(shape).validate();
    NBLA_REQUIRE(x.ndim() >= 1 && x[0] == shape.size(), "expected {} coordinates on axis 0, got shape {}",
                 shape.size(), x);
    return {{x.slice(1, x.ndim()), DType::int64}};
  }
  void run(const Call& call) const override {
    const int64_t count = call.out[0].shape.count();
    int64_t* positions = call.out[0].data<int64_t>();
    parallel_for(count, 4 * shape.size() + 2, [&](int64_t begin, int64_t end) {
      std::fill(positions + begin, positions + end, 0);
      for (int axis = 0; axis < shape.size(); ++axis) {
        const int64_t* given = call.in[0].data<int64_t>() + axis * count;
        const int64_t size = shape[axis];
        for (int64_t i = begin; i < end; ++i) {
          NBLA_REQUIRE(!strict || is_on_axis(given[i], size), off_axis, given[i], axis, size);
          positions[i] = position_with(positions[i], given[i], size);
        }
      }
    });
  }
};
NBLA_DEFINE_OP(Locate)

struct KeepLast : Kernel<schema::KeepLast> {
  Types infer(const Values& in) const override {
    Shape{rows}.validate();
    return {in[0].type()};
  }
  void run(const Call& call) const override {
    const int64_t* given = call.in[0].data<int64_t>();
    int64_t* kept = call.out[0].data<int64_t>();
    ScratchVector<bool> seen(rows);
    for (int64_t i = call.out[0].shape.count() - 1; i >= 0; --i) {
      const bool is_last = given[i] >= 0 && given[i] < rows && !seen[given[i]];
      if (is_last) seen[given[i]] = true;
      kept[i] = is_last ? given[i] : -1;
    }
  }
};
NBLA_DEFINE_OP(KeepLast)

Value take_rows(const Value& x, int axes, const Value& positions) {
  const Value rows = emit(schema::Take{.strict = false}, reshape(x, table_shape(x.shape(), axes)),
                          reshape(positions, as_index(positions.shape())));
  return reshape(rows, positions.shape() + x.shape().slice(axes, x.ndim()));
}

Value put_rows(const Value& x, const Value& positions, const Value& base, const Shape& shape, int axes,
               bool add) {
  const Shape table = table_shape(shape, axes), index = as_index(positions.shape());
  const Value y = emit(schema::Put{table[1], add, false}, reshape(x, table.with_dim(1, index[1])),
                       reshape(positions, index), base ? reshape(base, table) : base);
  return reshape(y, shape);
}

Tensor take_rows(const Tensor& x, int axes, const Tensor& positions) {
  const Shape shape = positions.shape + x.shape.slice(axes, x.shape.ndim());
  shape.validate();
  const Tensor y = Tensor::empty(Layout::dense(shape), x.dtype);
  if (shape.count() > 0)
    take(Lookup(table_shape(x.shape, axes), positions.reshaped(as_index(positions.shape)), false), x, y);
  return y;
}

}  // namespace nbla::ops
