#include "schema/linear_algebra.hpp"

#include "core/thread_pool.hpp"
#include "kernels/square_matrices.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "schema/matmul.hpp"

namespace nbla::ops {
namespace {

using kernels::MatrixFunction;

Value transposed(const Value& x) { return move_axis(x, -1, -2); }
Value product(const Value& a, const Value& b) { return emit(schema::MatMul{}, a, b); }
Value inverse_transposed(const Value& x) { return transposed(emit(schema::BatchInv{}, x)); }

// A number for each matrix, ready to broadcast over it.
Value as_matrices(const Value& numbers) { return reshape(numbers, numbers.shape() + IntList{1, 1}); }

// The leading axes of a batch of square matrices.
Shape square_batch(const Shape& x) {
  NBLA_REQUIRE(x.ndim() >= 2 && x.dim(-1) == x.dim(-2), "x must have shape (..., n, n), got {}", x);
  return x.slice(0, x.ndim() - 2);
}

template <class Args>
struct MatrixToMatrix : Kernel<Args> {
  Types infer(const Values& in) const override {
    square_batch(in[0].shape());
    return {in[0].type()};
  }
};

template <class Args>
struct MatrixToNumber : Kernel<Args> {
  Types infer(const Values& in) const override { return {{square_batch(in[0].shape())}}; }
};

void eliminate(MatrixFunction function, const Call& call) {
  const View& x = call.in[0];
  kernels::eliminate(function, x.data(), call.out[0].data(), square_batch(x.shape).count(), x.shape.dim(-1));
}

}  // namespace

struct BatchInv : MatrixToMatrix<schema::BatchInv> {
  void run(const Call& call) const override { eliminate(MatrixFunction::inverse, call); }
  Reads grad_reads(const GradQuery&) const override { return Reads::output(0); }
  void grad(Grad& g) const override {
    const Value y = transposed(g.output());
    g.add(0, -product(product(y, g.dy()), y));
  }
};
NBLA_DEFINE_OP(BatchInv)

struct BatchDet : MatrixToNumber<schema::BatchDet> {
  void run(const Call& call) const override { eliminate(MatrixFunction::determinant, call); }
  void grad(Grad& g) const override { g.add(0, as_matrices(g.dy()) * emit(schema::Cofactors{}, g.input(0))); }
};
NBLA_DEFINE_OP(BatchDet)

struct BatchLogdet : MatrixToNumber<schema::BatchLogdet> {
  void run(const Call& call) const override { eliminate(MatrixFunction::log_determinant, call); }
  void grad(Grad& g) const override { g.add(0, as_matrices(g.dy()) * inverse_transposed(g.input(0))); }
};
NBLA_DEFINE_OP(BatchLogdet)

struct Cofactors : MatrixToMatrix<schema::Cofactors> {
  void run(const Call& call) const override { eliminate(MatrixFunction::cofactors, call); }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(0) | Reads::output(0); }
  // With b = inv(x)^T:  dx = y sum(dy b) - y dy^T b
  void grad(Grad& g) const override {
    const Value &y = g.output(), dy = g.dy(), b = inverse_transposed(g.input(0));
    g.add(0, y * sum(dy * b, {y.ndim() - 2, y.ndim() - 1}) - product(product(y, transposed(dy)), b));
  }
};
NBLA_DEFINE_OP(Cofactors)

struct LowerHalf : MatrixToMatrix<schema::LowerHalf> {
  void run(const Call& call) const override {
    const int64_t n = call.in[0].shape.dim(-1);
    parallel_for(call.in[0].shape.count() / n, 2 * n, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float* const x = call.in[0].data() + row * n;
        float* const y = call.out[0].data() + row * n;
        const int64_t diagonal = row % n;
        std::copy_n(x, diagonal, y);
        y[diagonal] = x[diagonal] / 2;
        std::fill(y + diagonal + 1, y + n, 0.0f);
      }
    });
  }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override { g.add(0, emit(schema::LowerHalf{}, g.dy())); }
};
NBLA_DEFINE_OP(LowerHalf)

struct CholeskyFactor : MatrixToMatrix<schema::CholeskyFactor> {
  void run(const Call& call) const override {
    const View &x = call.in[0], &y = call.out[0];
    const int64_t count = square_batch(x.shape).count(), n = x.shape.dim(-1);
    kernels::cholesky(x.data(), y.data(), count, n);
    for (int64_t i = 0; i < count; ++i)
      NBLA_REQUIRE(y.data()[i * n * n] != -1, "x must be positive definite, but matrix {} is not", i);
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::output(0); }
  // dx is the symmetric part of inv(y)^T lower_half(y^T dy) inv(y).
  void grad(Grad& g) const override {
    const Value &y = g.output(), b = inverse_transposed(y);
    const Value inner = emit(schema::LowerHalf{}, product(transposed(y), g.dy()));
    const Value dx = product(product(b, inner), transposed(b));
    g.add(0, (dx + transposed(dx)) * 0.5);
  }
};
NBLA_DEFINE_OP(CholeskyFactor)

struct BatchCholesky : Composite<schema::BatchCholesky> {
  Values expand(const Values& in) const override {
    const Value lower = emit(schema::CholeskyFactor{}, in[0]);
    return upper ? Values{transposed(lower), lower} : Values{lower};
  }
};
NBLA_DEFINE_OP(BatchCholesky)

}  // namespace nbla::ops
