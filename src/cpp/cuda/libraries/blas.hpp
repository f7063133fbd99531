// Matrix products, by cuBLAS.
#pragma once

#include "cuda/gpu.hpp"
#include "kernels/gemm.hpp"

struct cublasContext;

namespace nbla::cuda {

class Blas {
 public:
  explicit Blas(Gpu& gpu);

  // Whether cuBLAS can read each operand where it lies.
  static bool can_read_a(const kernels::Gemm& product);
  static bool can_read_b(const kernels::Gemm& product);

  // c = a b, or with `add`, c += a b. No size is zero.
  void multiply(const kernels::Gemm& product, const float* a, const float* b, float* c, bool add,
                Precision precision);

 private:
  Gpu& gpu_;
  cublasContext* handle_;
  std::mutex mutex_;
};

// The version and the file.
std::string describe_cublas();

}  // namespace nbla::cuda
