// Matrix products that add their bias as they write their result, by cuBLASLt. Its epilogues with ReLU are
// not used, since they do not promise to keep a NaN.
#pragma once

#include <cublasLt.h>

#include "cuda/gpu.hpp"

namespace nbla::cuda {

// In cuBLAS's terms, d = op(a) op(b) + bias, where d is m x n, op(a) is m x k, and the bias is a column.
struct BiasedProduct {
  cublasOperation_t a_operation, b_operation;
  int64_t m, n, k, a_leading, b_leading, d_leading;
  cudaDataType type;
  cublasComputeType_t compute;

  auto operator<=>(const BiasedProduct&) const = default;
};

// One thread at a time may use it.
class BlasLt {
 public:
  BlasLt(Gpu& gpu, Storage workspace);

  // False if cuBLASLt refuses it, or an array is misaligned.
  bool multiply(const BiasedProduct& product, const void* a, const void* b, const void* bias, void* d);

 private:
  struct Prepared;

  std::shared_ptr<Prepared> prepare(const BiasedProduct& product, const void* bias) const;

  Gpu& gpu_;
  Storage workspace_;
  cublasLtHandle_t handle_ = nullptr;
  std::map<BiasedProduct, std::shared_ptr<Prepared>> prepared_;  // null for those that it refuses
};

}  // namespace nbla::cuda
