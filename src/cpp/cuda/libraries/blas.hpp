// Matrix products, by cuBLAS.
#pragma once

#include <set>

#include "cuda/gpu.hpp"
#include "kernels/gemm.hpp"

struct cublasContext;

namespace nbla::cuda {

class BlasLt;

// c = activation(a b + addend + bias). The bias has an element for each column. The addend lies as c does,
// and may be c. Either may be null.
struct BlasEpilogue {
  const void *bias = nullptr, *addend = nullptr;
  ProductActivation activation = ProductActivation::none;
};

class Blas {
 public:
  explicit Blas(Gpu& gpu);

  // Whether cuBLAS can read each operand where it lies.
  static bool can_read_a(const kernels::Gemm& product);
  static bool can_read_b(const kernels::Gemm& product);

  // c = a b, or with `add`, c += a b. No size is zero. The elements are of the precision's storage.
  void multiply(const kernels::Gemm& product, const void* a, const void* b, void* c, bool add,
                Precision precision);

  // In one kernel. False if that cannot be done.
  bool multiply_and_finish(const kernels::Gemm& product, const void* a, const void* b,
                           const BlasEpilogue& epilogue, void* c, Precision precision);

  // The self-check sets these.
  std::set<Precision> refused_precisions;
  bool has_epilogues = true;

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
