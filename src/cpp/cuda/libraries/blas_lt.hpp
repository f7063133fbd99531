// Matrix products with an epilogue, by cuBLASLt.
#pragma once

#include <cublasLt.h>

#include "cuda/gpu.hpp"

namespace nbla::cuda {

// In cuBLAS's terms, d = activation(op(a) op(b) + c + bias), where d is m x n, op(a) is m x k, and the bias
// is a column.
struct LtProduct {
  cublasOperation_t a_operation, b_operation;
  int64_t m, n, k, a_leading, b_leading, d_leading;
  cudaDataType type;
  cublasComputeType_t compute;
  cublasLtEpilogue_t epilogue;

  auto operator<=>(const LtProduct&) const = default;
};

// One thread at a time may use it.
class BlasLt {
 public:
  BlasLt(Gpu& gpu, Storage workspace);

  // False if cuBLASLt refuses it, or an array is misaligned. `bias` and `c` may be null.
  bool multiply(const LtProduct& product, const void* a, const void* b, const void* bias, const void* c,
                void* d);

 private:
  struct Prepared;

  std::shared_ptr<Prepared> prepare(const LtProduct& product, const void* bias) const;

  Gpu& gpu_;
  Storage workspace_;
  cublasLtHandle_t handle_ = nullptr;
  std::map<LtProduct, std::shared_ptr<Prepared>> prepared_;  // null for those that it refuses
};

}  // namespace nbla::cuda
