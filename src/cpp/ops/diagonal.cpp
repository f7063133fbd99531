// Diagonals and triangles of matrices.
#include "schema/diagonal.hpp"

#include "core/thread_pool.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "schema/shape.hpp"

namespace nbla::ops {

struct Band : Kernel<schema::Band> {
  Types infer(const Values&) const override {
    NBLA_REQUIRE(shape.size() == 2, "x must be a matrix, got shape {}", shape);
    return {{shape}};
  }
  void run(const Call& call) const override {
    const int64_t rows = shape[0], columns = shape[1];
    const int64_t low = std::clamp(lowest, -rows, columns), high = std::clamp(highest, -rows, columns);
    parallel_for(rows, columns, [&](int64_t begin, int64_t end) {
      std::fill(call.out[0].data() + begin * columns, call.out[0].data() + end * columns, 0.f);
      for (int64_t row = begin; row < end; ++row) {
        const int64_t first = std::max<int64_t>(row + low, 0), last = std::min(row + high, columns - 1);
        if (first <= last) std::fill_n(call.out[0].data() + row * columns + first, last - first + 1, 1.f);
      }
    });
  }
};
NBLA_DEFINE_OP(Band)

struct EyeLike : Composite<schema::EyeLike> {
  Values expand(const Values& in) const override { return {emit(schema::Band{in[0].shape(), k, k})}; }
};
NBLA_DEFINE_OP(EyeLike)

struct Trilu : Composite<schema::Trilu> {
  Values expand(const Values& in) const override {
    NBLA_REQUIRE(in[0].ndim() >= 2, "x must have shape (..., rows, columns), got {}", in[0].shape());
    const int64_t rows = in[0].dim(-2), columns = in[0].dim(-1);
    const Value kept = emit(schema::Band{{rows, columns}, upper ? k : -rows, upper ? columns : k});
    return {select(Truth{kept}, in[0], 0)};
  }
};
NBLA_DEFINE_OP(Trilu)

// In a flat n by n matrix, the diagonal is every (n + 1)th element.
struct MatrixDiag : Composite<schema::MatrixDiag> {
  Values expand(const Values& in) const override {
    const Shape& x = in[0].shape();
    NBLA_REQUIRE(x.ndim() >= 1, "x must have shape (..., n), got {}", x);
    const int64_t n = x.dim(-1);
    const Shape y = x + IntList{n};
    y.validate();
    return {reshape(emit(schema::Unslice{{0}, {n * n}, {n + 1}, x.with_dim(-1, n * n)}, in[0]), y)};
  }
};
NBLA_DEFINE_OP(MatrixDiag)

struct MatrixDiagPart : Viewing<schema::MatrixDiagPart> {
  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    NBLA_REQUIRE(x.ndim() >= 2 && x.dim(-1) == x.dim(-2), "x must have shape (..., n, n), got {}", x);
    return {{x.slice(0, x.ndim() - 1), in[0].dtype()}};
  }
  std::optional<Layout> view(const Layout& in, const Shape& out) const override {
    Layout diagonal{out, in.strides, in.offset};
    diagonal.strides.pop_back();
    diagonal.strides.back() += in.strides.back();
    return diagonal;
  }
  void grad(Grad& g) const override { g.add(0, emit(schema::MatrixDiag{}, g.dy())); }
};
NBLA_DEFINE_OP(MatrixDiagPart)

}  // namespace nbla::ops
