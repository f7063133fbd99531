// Matrix products.
#pragma once

#include "kernels/dispatch.hpp"
#include "kernels/epilogue.hpp"

namespace nbla::kernels {

// Element (i, j) is at i * row + j * column, in floats. Any strides will do, zero and negative included;
// it is fast when one of them is 1.
struct MatrixStrides {
  int64_t row;
  int64_t column;
};

// One axis of a batch of products, with each operand's stride along it. Those of a and b may be zero.
struct BatchAxis {
  int64_t size;
  int64_t a, b, c;
};

// c (m x n) = a (m x k) b (k x n) for each entry of the batch. Any size may be zero.
struct Gemm {
  int64_t m, n, k;
  MatrixStrides a, b;
  int64_t c_row;  // the columns of c are adjacent
  const BatchAxis* batch = nullptr;
  int batch_rank = 0;
};

// Bytes of workspace, aligned to 64, that `gemm` needs. It does not depend on the number of threads.
NBLA_KERNEL(gemm_workspace, int64_t(const Gemm& product));
NBLA_KERNEL(gemm, void(const Gemm& product, const float* a, const float* b, float* c,
                       const Epilogue& epilogue, void* workspace));

// A b that serves many calls is worth packing once. `product` must have no batch axes.
NBLA_KERNEL(gemm_packed_floats, int64_t(const Gemm& product));
NBLA_KERNEL(gemm_pack, void(const Gemm& product, const float* b, float* packed));
NBLA_KERNEL(gemm_packed, void(const Gemm& product, const float* a, const float* packed, float* c,
                              const Epilogue& epilogue, void* workspace));

}  // namespace nbla::kernels
