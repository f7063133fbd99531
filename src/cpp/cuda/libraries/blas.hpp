// Matrix products, by cuBLAS.
#pragma once

#include "cuda/gpu.hpp"
#include "kernels/gemm.hpp"

struct cublasContext;

namespace nbla::cuda {

class BlasLt;

class Blas {
 public:
  explicit Blas(Gpu& gpu);

  // Whether cuBLAS can read each operand where it lies.
  static bool can_read_a(const kernels::Gemm& product);
  static bool can_read_b(const kernels::Gemm& product);

  // c = a b, or with `add`, c += a b. No size is zero. The elements are of the precision's storage.
  void multiply(const kernels::Gemm& product, const void* a, const void* b, void* c, bool add,
                Precision precision);

  // c = a b + bias, with a bias for each column, in one kernel. False if that cannot be done.
  bool multiply_with_bias(const kernels::Gemm& product, const void* a, const void* b, const void* bias,
                          void* c, Precision precision);

  bool takes_float16 = true, adds_biases = true;  // until the self-check finds otherwise

 private:
  void use_stream(cudaStream_t stream);

  Gpu& gpu_;
  cublasContext* handle_;
  Storage workspace_;
  BlasLt* lt_;
  cudaStream_t stream_ = nullptr;
  std::mutex mutex_;
};

// The version and the file.
std::string describe_cublas();

}  // namespace nbla::cuda
