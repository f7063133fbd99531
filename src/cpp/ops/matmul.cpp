#include "schema/matmul.hpp"

#include "kernels/gemm_weights.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/product_op.hpp"
#include "ops/matmul.hpp"

namespace nbla::ops {
namespace {

Value swap_last_axes(const Value& x) { return move_axis(x, -1, -2); }

void check_matrices(const Shape& a, const Shape& b) {
  NBLA_REQUIRE(a.ndim() >= 2 && b.ndim() >= 2, "a and b must have shapes (..., rows, columns), got {} and {}",
               a, b);
}

Shape batch_of(const Shape& matrices) { return matrices.slice(0, matrices.ndim() - 2); }

}  // namespace

struct MatMul : Product<schema::MatMul> {
  Types infer(const Values& in) const override {
    const Shape &a = in[0].shape(), &b = in[1].shape();
    check_matrices(a, b);
    NBLA_REQUIRE(a.dim(-1) == b.dim(-2), "a {} has {} columns, but b {} has {} rows, after any transposition",
                 a, a.dim(-1), b, b.dim(-2));
    check_shape("bias", in[2], {b.dim(-1)});
    Shape batch = batch_of(a);
    NBLA_REQUIRE(broadcast_into(batch, batch_of(b)),
                 "the leading axes of a {} and b {} must have equal sizes, or size 1 to broadcast", a, b);
    return {{batch + IntList{a.dim(-2), b.dim(-1)}}};
  }

  void arrange(Arrangement& arrangement) const override {
    for (int i = 0; i < 2; ++i) {
      const auto [row, column] = matrix_strides(arrangement.input(i));
      if (row == 1 || column == 1) arrangement.accept_any(i);
    }
  }

  int channel_axis(int ndim) const override { return ndim - 1; }
  std::optional<int> weights_channel_axis(int ndim) const override { return ndim - 1; }

  int64_t packed_floats(const Call& call) const override {
    const Products products(call);
    return products.batch.empty()
               ? kernels::packed_weight_floats(products.gemm, kernels::WeightFormat::float32)
               : 0;
  }
  void pack(const Call& call, float* packed) const override {
    kernels::pack_weight_matrix(Products(call).gemm, call.in[1].data(), kernels::WeightFormat::float32,
                                packed);
  }

  int64_t workspace_with(const Call& call, bool) const override {
    return kernels::gemm_workspace(Products(call).gemm);
  }
  void multiply(const Call& call, const kernels::Epilogue& epilogue, const float* packed) const override {
    const auto& kernel = packed ? kernels::gemm_by_weights : kernels::gemm;
    kernel(Products(call).gemm, call.in[0].data(), packed ? packed : call.in[1].data(), call.out[0].data(),
           epilogue, call.workspace);
  }
  double flops(const Call& call) const override {
    return 2.0 * call.out[0].shape.count() * call.in[0].shape.dim(-1);
  }

  Reads grad_reads(const GradQuery& q) const override {
    return q.if_wanted(0, Reads::input(1)) | q.if_wanted(1, Reads::input(0));
  }
  void grad(Grad& g) const override {
    const Value dy = g.dy();
    g.add(2, dy);
    if (g.wants(1)) {
      Value a = g.input(0), rows = dy;
      // With one b for the whole batch, the sum over the batch is part of one product.
      if (batch_of(g.input_shape(1)).count() == 1) {
        const int64_t count = dy.shape().count(0, dy.ndim() - 1);
        a = reshape(a, {count, a.dim(-1)});
        rows = reshape(dy, {count, dy.dim(-1)});
      }
      g.add(1, emit(schema::MatMul{}, swap_last_axes(a), rows));
    }
    if (g.wants(0)) g.add(0, emit(schema::MatMul{}, dy, swap_last_axes(g.input(1))));
  }
};
NBLA_DEFINE_OP(MatMul)

struct Affine : Composite<schema::Affine> {
  Values expand(const Values& in) const override {
    const Value &x = in[0], &weight = in[1], &bias = in[2];
    const int split = x.shape().axis(base_axis, "base_axis");
    const int64_t rows = x.shape().count(0, split), features = x.shape().count(split, x.ndim());
    NBLA_REQUIRE(weight.ndim() >= 2, "weight must have shape (features, *outputs), got {}", weight.shape());
    NBLA_REQUIRE(weight.dim(0) == features,
                 "weight {} takes {} features, but x {} has {} from base_axis {} on", weight.shape(),
                 weight.dim(0), x.shape(), features, base_axis);
    const Shape outputs = weight.shape().slice(1, weight.ndim());
    NBLA_REQUIRE(!bias || bias.shape() == outputs, "bias must have shape {} for weight {}, got {}", outputs,
                 weight.shape(), bias.shape());
    const Value y =
        emit(schema::MatMul{}, reshape(x, {rows, features}), reshape(weight, {features, outputs.count()}),
             bias ? reshape(bias, {outputs.count()}) : bias);
    return {reshape(y, x.shape().slice(0, split) + outputs)};
  }
};
NBLA_DEFINE_OP(Affine)

struct BatchMatmul : Composite<schema::BatchMatmul> {
  Values expand(const Values& in) const override {
    const Value &a = in[0], &b = in[1];
    check_matrices(a.shape(), b.shape());
    return {emit(schema::MatMul{}, transpose_a ? swap_last_axes(a) : a, transpose_b ? swap_last_axes(b) : b)};
  }
};
NBLA_DEFINE_OP(BatchMatmul)

}  // namespace nbla::ops
