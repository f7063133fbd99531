// Ops that choose by a mask, in which everything but zero is true.
#include "schema/masking.hpp"

#include "core/thread_pool.hpp"
#include "ops/base/expressions.hpp"
#include "ops/take.hpp"

namespace nbla::ops {
namespace {

int64_t count_true(const View& mask) {
  return std::count_if(mask.data(), mask.data() + mask.shape.count(), [](float x) { return x != 0; });
}

// Without a branch, which a random mask would defeat: a position stays only if its element is true.
void list_true(const View& mask, int64_t count, int64_t* positions) {
  const float* values = mask.data();
  for (int64_t i = 0, found = 0; found < count; ++i) {
    positions[found] = i;
    found += values[i] != 0;
  }
}

Tensor true_positions(const Tensor& mask) {
  const Tensor positions = Tensor::empty(Layout::dense({count_true(mask)}), DType::int64);
  list_true(mask, positions.shape[0], positions.data<int64_t>());
  return positions;
}

bool starts_with(const Shape& shape, const Shape& leading) {
  return leading.ndim() <= shape.ndim() && shape.slice(0, leading.ndim()) == leading;
}

}  // namespace

struct Where : Composite<schema::Where> {
  Values expand(const Values& in) const override {
    const Shape &condition = in[0].shape(), &x = in[1].shape();
    NBLA_REQUIRE(in[2].shape() == x, "x_true {} and x_false {} must have one shape", x, in[2].shape());
    NBLA_REQUIRE(starts_with(x, condition), "condition must match the leading axes of x_true {}, got {}", x,
                 condition);
    return {select(Truth{reshape(in[0], condition + IntList(x.ndim() - condition.ndim(), 1))}, in[1], in[2])};
  }
};
NBLA_DEFINE_OP(Where)

struct BoolFill : Composite<schema::BoolFill> {
  Values expand(const Values& in) const override {
    Shape y = in[0].shape();
    NBLA_REQUIRE(broadcast_into(y, in[1].shape()) && y == in[0].shape(),
                 "mask must broadcast to the shape of data {}, got {}", in[0].shape(), in[1].shape());
    return {select(Truth{in[1]}, value, in[0])};
  }
};
NBLA_DEFINE_OP(BoolFill)

struct BoolGather : ValueShaped<schema::BoolGather> {
  Tensors compute(const Tensors& in) const override {
    NBLA_REQUIRE(starts_with(in[0].shape, in[1].shape),
                 "mask must match the leading axes of input {}, got {}", in[0].shape, in[1].shape);
    return {take_rows(in[0], in[1].shape.ndim(), true_positions(in[1]))};
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override { g.add(0, emit(schema::BoolScatter{}, g.dy(), g.input(1))); }
};
NBLA_DEFINE_OP(BoolGather)

struct BoolScatter : Composite<schema::BoolScatter> {
  Values expand(const Values& in) const override {
    const Value &rows = in[0], &mask = in[1], &output = in[2];
    NBLA_REQUIRE(rows.ndim() >= 1, "input must have shape (count, ...), got {}", rows.shape());
    const Shape y = mask.shape() + rows.shape().slice(1, rows.ndim());
    y.validate();
    NBLA_REQUIRE(!output || output.shape() == y, "output must have shape {} for mask {} and input {}, got {}",
                 y, mask.shape(), rows.shape(), output.shape());
    return {put_rows(rows, emit(schema::TruePositions{rows.dim(0)}, mask), output, y, mask.ndim(), false)};
  }
  Updates updates() const override { return {{.input = 2, .output = 0}}; }
};
NBLA_DEFINE_OP(BoolScatter)

// The hidden output is the number of true elements. It has the kernel run, and check, even if `count` is 0.
struct TruePositions : Kernel<schema::TruePositions> {
  Types infer(const Values&) const override { return {{{count}, DType::int64}, {{}, DType::int64}}; }
  void run(const Call& call) const override {
    const int64_t found = *call.out[1].data<int64_t>() = count_true(call.in[0]);
    NBLA_REQUIRE(found <= count, "mask selects {} rows, but input has only {}", found, count);
    int64_t* positions = call.out[0].data<int64_t>();
    list_true(call.in[0], found, positions);
    std::fill(positions + found, positions + count, -1);
  }
};
NBLA_DEFINE_OP(TruePositions)

struct NonZero : ValueShaped<schema::NonZero> {
  Tensors compute(const Tensors& in) const override {
    const Shape& x = in[0].shape;
    const Tensor positions = true_positions(in[0]);
    const int64_t count = positions.shape[0];
    const Tensor y = Tensor::empty(Layout::dense({x.ndim(), count}), DType::uint64);
    parallel_for(x.empty() ? 0 : count, 8 * x.ndim(), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        int64_t rest = positions.data<int64_t>()[i];
        for (int axis = x.ndim() - 1; axis > 0; --axis) {
          y.data<uint64_t>()[axis * count + i] = rest % x[axis];
          rest /= x[axis];
        }
        y.data<uint64_t>()[i] = rest;
      }
    });
    return {y};
  }
};
NBLA_DEFINE_OP(NonZero)

}  // namespace nbla::ops
