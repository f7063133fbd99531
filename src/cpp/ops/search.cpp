// Ops that rest on the order of values.
#include "schema/search.hpp"

#include <vector>

#include "core/thread_pool.hpp"
#include "ops/base/expressions.hpp"
#include "ops/ranking.hpp"
#include "ops/take.hpp"

namespace nbla::ops {
namespace {

// Slices with equal values.
struct Group {
  uint32_t first;      // the earliest of them
  int64_t begin, end;  // in the sorted order
};

// Sorts the rows of a contiguous array of `count` rows, stably, into `order`, and groups the equal ones.
std::vector<Group> group_rows(const View& x, int64_t count, std::vector<uint64_t>& order) {
  const int64_t width = count ? x.shape.count() / count : 0;
  const float* values = x.data();
  // An entry is the rank of a row's first element above the row's number, so single elements sort as
  // integers.
  for (int64_t i = 0; i < count; ++i)
    order.push_back(uint64_t{width ? rank_of(values[i * width]) : 0} << 32 | i);
  const auto compare = [&](uint64_t a, uint64_t b) {
    auto result = a >> 32 <=> b >> 32;
    for (int64_t j = 1; j < width && result == 0; ++j)
      result = rank_of(values[uint32_t(a) * width + j]) <=> rank_of(values[uint32_t(b) * width + j]);
    return result;
  };
  if (width <= 1)
    std::ranges::sort(order);
  else
    std::ranges::stable_sort(order, [&](uint64_t a, uint64_t b) { return compare(a, b) < 0; });

  std::vector<Group> groups;
  for (int64_t i = 0; i < count; ++i) {
    if (i == 0 || compare(order[i - 1], order[i]) != 0) groups.push_back({uint32_t(order[i]), i, i});
    ++groups.back().end;
  }
  return groups;
}

IntList swapped_with_first(int rank, int axis) {
  IntList axes = core::iota(rank);
  std::swap(axes[0], axes[axis]);
  return axes;
}

}  // namespace

struct SearchSorted : Kernel<schema::SearchSorted> {
  Types infer(const Values& in) const override {
    const Shape &sequence = in[0].shape(), &values = in[1].shape();
    NBLA_REQUIRE(
        sequence.ndim() >= 1 && values.ndim() >= 1 && sequence.with_dim(-1, 0) == values.with_dim(-1, 0),
        "sorted_sequence {} and values {} must have shapes (*batch, n) and (*batch, m)", sequence, values);
    return {{values}};
  }
  void run(const Call& call) const override {
    const int64_t length = call.in[0].shape.dim(-1), queries = call.in[1].shape.dim(-1);
    parallel_for(call.out[0].shape.count(), 64, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const float* sequence = call.in[0].data() + i / queries * length;
        call.out[0].data()[i] =
            static_cast<float>(sorted_place(sequence, length, call.in[1].data()[i], right));
      }
    });
  }
};
NBLA_DEFINE_OP(SearchSorted)

// The last output is hidden: where each result first appears, which is where its gradient goes.
struct Unique : ValueShaped<schema::Unique> {
  int visible_outputs(int total) const override { return total - 1; }

  Tensors compute(const Tensors& in) const override {
    const Tensor x = flatten ? in[0].reshaped({in[0].shape.count()}) : in[0];
    const int along = flatten ? 0 : x.shape.axis(axis);
    const int64_t count = x.shape[along];
    NBLA_REQUIRE(count <= INT32_MAX, "x may have at most {} entries to compare, got {}", INT32_MAX, count);
    IntList leading = core::iota(x.shape.ndim()), back = leading;
    std::rotate(leading.begin(), leading.begin() + along, leading.begin() + along + 1);
    std::rotate(back.begin(), back.begin() + 1, back.begin() + along + 1);
    const Tensor rows = x.with(x.transposed(leading)).contiguous();

    std::vector<uint64_t> order;
    std::vector<Group> groups = group_rows(rows, count, order);
    if (!sorted) std::ranges::sort(groups, {}, &Group::first);

    const Layout each_group = Layout::dense({std::ssize(groups)});
    const Tensor firsts = Tensor::empty(each_group, DType::int64),
                 counts = Tensor::empty(each_group, DType::int32);
    const Tensor inverse = Tensor::empty(Layout::dense({count}), DType::int32);
    for (int32_t i = 0; const Group& group : groups) {
      firsts.data<int64_t>()[i] = group.first;
      counts.data<int32_t>()[i] = static_cast<int32_t>(group.end - group.begin);
      for (int64_t j = group.begin; j < group.end && with_inverse; ++j)
        inverse.data<int32_t>()[uint32_t(order[j])] = i;
      ++i;
    }

    const Tensor distinct = take_rows(rows, 1, firsts);
    Tensors outputs{distinct.with(distinct.transposed(back))};
    if (with_index) outputs.push_back(firsts.as(DType::int32));
    if (with_inverse) outputs.push_back(inverse);
    if (with_counts) outputs.push_back(counts);
    outputs.push_back(firsts);
    return outputs;
  }

  int firsts_output() const { return 1 + with_index + with_inverse + with_counts; }
  Reads grad_reads(const GradQuery&) const override { return Reads::output(firsts_output()); }
  void grad(Grad& g) const override {
    const Shape& x = g.input_shape(0);
    const Value& firsts = g.output(firsts_output());
    if (flatten) return g.add(0, put_rows(g.dy(), firsts, {}, x, x.ndim(), false));
    const IntList swap = swapped_with_first(x.ndim(), x.axis(axis));
    g.add(0, transpose(put_rows(transpose(g.dy(), swap), firsts, {}, x.permuted(swap), 1, false), swap));
  }
};
NBLA_DEFINE_OP(Unique)

}  // namespace nbla::ops
