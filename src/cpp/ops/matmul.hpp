// From a call of MatMul to what its kernels take.
#pragma once

#include "core/loop_nest.hpp"
#include "kernels/gemm.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {

inline kernels::MatrixStrides matrix_strides(const Layout& x) {
  const int rank = x.shape.ndim();
  return {x.strides[rank - 2], x.strides[rank - 1]};
}

struct Products {
  explicit Products(const Call& call) {
    const View &a = call.in[0], &b = call.in[1], &c = call.out[0];
    gemm = {c.shape.dim(-2),   c.shape.dim(-1),   a.shape.dim(-1),
            matrix_strides(a), matrix_strides(b), c.shape.dim(-1)};
    const Layout* const arrays[] = {&a, &b, &c};
    LoopNest nest(c.shape, iota(c.shape.ndim() - 2), arrays, 3);
    // A batch that shares one b is just more rows.
    if (!nest.loops.empty()) {
      const LoopNest::Loop& inner = nest.loops.back();
      if (inner.strides[1] == 0 && (gemm.m == 1 || inner.strides[0] == gemm.m * gemm.a.row)) {
        if (gemm.m == 1) gemm.a.row = inner.strides[0];
        gemm.m *= nest.take_innermost().size;
      }
    }
    for (const LoopNest::Loop& loop : nest.loops)
      batch.push_back({loop.size, loop.strides[0], loop.strides[1], loop.strides[2]});
    gemm.batch = batch.data();
    gemm.batch_rank = batch.size();
  }
  Products(const Products&) = delete;

  kernels::Gemm gemm{};
  SmallVector<kernels::BatchAxis, 4> batch;
};

}  // namespace nbla::ops
