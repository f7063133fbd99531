#include "schema/sorting.hpp"

#include <cmath>

#include "core/scratch_vector.hpp"
#include "core/thread_pool.hpp"
#include "ops/base/checks.hpp"
#include "ops/lines.hpp"
#include "ops/ranking.hpp"
#include "schema/gather.hpp"

namespace nbla::ops {
namespace {

// A radix sort by rank, a byte at a time. Equal ranks must be in order of position already.
void sort_by_rank(SortKey* keys, SortKey* spare, int64_t count) {
  uint32_t starts[4][256] = {};
  const auto digit = [](SortKey key, int place) { return static_cast<uint8_t>(key >> (32 + 8 * place)); };
  for (int64_t i = 0; i < count; ++i) {
    for (int place = 0; place < 4; ++place) ++starts[place][digit(keys[i], place)];
  }
  for (int place = 0; place < 4; ++place) {
    uint32_t total = 0;
    for (uint32_t& start : starts[place]) total += std::exchange(start, total);
    for (int64_t i = 0; i < count; ++i) spare[starts[place][digit(keys[i], place)]++] = keys[i];
    std::swap(keys, spare);
  }
}

// Finds the first `count` elements, in sorted order, of one row after another.
class RowSorter {
 public:
  RowSorter(int64_t size, int64_t count, bool descending)
      : size_(size),
        count_(count),
        descending_(descending),
        few_(count * 16 <= size),
        memory_(2 * (few_ ? count + slack : size)) {}

  void sort(const float* x, int64_t* positions) {
    SortKey* const keys = memory_.data();
    few_ ? select(x, keys) : sort_all(x, keys);
    for (int64_t i = 0; i < count_; ++i) positions[i] = position_of(keys[i]);
  }

 private:
  static constexpr int64_t slack = 4;
  static constexpr int64_t shortest_for_radix = 48;

  SortKey key_of(const float* x, int64_t i) const { return sort_key(x[i], i, descending_); }

  void sort_all(const float* x, SortKey* keys) const {
    for (int64_t i = 0; i < size_; ++i) keys[i] = key_of(x, i);
    size_ < shortest_for_radix ? std::sort(keys, keys + size_) : sort_by_rank(keys, keys + size_, size_);
  }

  // Collects the elements that may still belong, and drops the worse half of them whenever room runs out.
  void select(const float* x, SortKey* keys) const {
    const int64_t room = 2 * (count_ + slack);
    const float sign = descending_ ? -1 : 1;
    int64_t held = 0;
    float bar = NAN;  // no comparison with it holds, so nothing is turned away at first
    for (int64_t i = 0; i < size_; ++i) {
      if (sign * x[i] >= bar) continue;
      keys[held++] = key_of(x, i);
      if (held < room) continue;
      std::nth_element(keys, keys + count_ - 1, keys + held);
      bar = sign * x[position_of(keys[count_ - 1])];
      held = count_;
    }
    std::sort(keys, keys + held);
  }

  int64_t size_, count_;
  bool descending_, few_;
  ScratchVector<SortKey> memory_;
};

// Rows of any rank, as Take and Put want them.
Value as_table(const Value& rows) {
  return reshape(rows, {rows.shape().count(0, rows.ndim() - 1), rows.dim(-1), 1});
}

// y[..., j] = rows[..., index[..., j]]
Value elements_at(const Value& rows, const Value& index) {
  return reshape(emit(schema::Take{.strict = true}, as_table(rows), as_table(index)), index.shape());
}

// x with each sample as one row, which must have k elements to choose from.
Value rows_of_samples(const Value& x, int64_t base_axis, int64_t k) {
  const Value rows = Merger(x.shape(), sample_axes(x.shape(), base_axis)).merge(x);
  NBLA_REQUIRE(k >= 1 && k <= rows.dim(-1), "k must be from 1 to {}, the size of a sample of x {}, got {}",
               rows.dim(-1), x.shape(), k);
  return rows;
}

Value top_positions(const Value& rows, int64_t k, bool by_size, bool largest) {
  return emit(schema::ArgSort{.count = k, .descending = largest}, by_size ? abs(rows) : rows);
}

// Zeros but for the elements at `index`.
Value only_at(const Value& rows, const Value& index) {
  const schema::Put put{.rows = rows.dim(-1), .add = false, .strict = true};
  return reshape(emit(put, as_table(elements_at(rows, index)), as_table(index)), rows.shape());
}

}  // namespace

struct ArgSort : Kernel<schema::ArgSort> {
  Types infer(const Values& in) const override {
    check_number("the rank of x", in[0].ndim(), 1, Shape::max_rank);
    check_line_length(in[0].dim(-1));
    check_number("count", count, 0, in[0].dim(-1));
    return {{in[0].shape().with_dim(-1, count), DType::int64}};
  }
  void run(const Call& call) const override {
    const int64_t size = call.in[0].shape.dim(-1);
    parallel_for(call.in[0].shape.count() / size, 4 * size + 32 * count, [&](int64_t begin, int64_t end) {
      RowSorter sorter(size, count, descending);
      for (int64_t row = begin; row < end; ++row)
        sorter.sort(call.in[0].data() + row * size, call.out[0].data<int64_t>() + row * count);
    });
  }
};
NBLA_DEFINE_OP(ArgSort)

// Here and below, the last output is hidden: the positions, for the gradient.
struct Sort : Composite<schema::Sort> {
  int visible_outputs(int total) const override { return total - 1; }
  Values expand(const Values& in) const override {
    const int along = in[0].shape().axis(axis);
    const Value rows = move_axis(in[0], along, -1);
    const Value index = emit(schema::ArgSort{.count = rows.dim(-1), .descending = reverse}, rows);
    Values outputs = values_or_positions(
        *this, [&] { return move_axis(elements_at(rows, index), -1, along); },
        [&] { return move_axis(index, -1, along); });
    outputs.push_back(index);
    return outputs;
  }
};
NBLA_DEFINE_OP(Sort)

struct TopKData : Composite<schema::TopKData> {
  int visible_outputs(int) const override { return with_index ? 2 : 1; }
  Values expand(const Values& in) const override {
    NBLA_REQUIRE(reduce || !with_index, "with_index needs reduce=True");
    const Value rows = rows_of_samples(in[0], base_axis, k), index = top_positions(rows, k, abs, largest);
    if (!reduce) return {reshape(only_at(rows, index), in[0].shape())};
    const Value top = elements_at(rows, index);
    return with_index ? Values{top, cast(index, DType::uint64), index} : Values{top, index};
  }
};
NBLA_DEFINE_OP(TopKData)

struct TopKGrad : Composite<schema::TopKGrad> {
  Types infer(const Values& in) const override {
    ShapeBuilder shapes;
    const Builder::Scope scope(shapes);
    return {filtered(in[0]).type()};
  }
  Values expand(const Values& in) const override { return {in[0]}; }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override { g.add(0, filtered(g.dy())); }

  Value filtered(const Value& dy) const {
    const Value rows = rows_of_samples(dy, base_axis, k);
    return reshape(only_at(rows, top_positions(rows, k, abs, true)), dy.shape());
  }
};
NBLA_DEFINE_OP(TopKGrad)

}  // namespace nbla::ops
