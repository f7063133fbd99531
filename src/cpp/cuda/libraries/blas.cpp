#include "cuda/libraries/blas.hpp"

#include <cublas_v2.h>

#include "core/loop_nest.hpp"
#include "cuda/libraries/library.hpp"

namespace nbla::cuda {
namespace {

struct Cublas {
  Library library{"cublas", CUBLAS_VER_MAJOR};

  NBLA_IMPORT(cublasCreate);
  NBLA_IMPORT(cublasSetStream);
  NBLA_IMPORT(cublasGetProperty);
  NBLA_IMPORT(cublasGetStatusName);
  NBLA_IMPORT(cublasGemmStridedBatchedEx_64);
};

const Cublas& cublas() {
  static const Cublas& loaded = *new Cublas;
  return loaded;
}

void check(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Exception::Kind::memory : Exception::Kind::runtime,
       "cuBLAS failed while {}: {}", doing, cublas().cublasGetStatusName(status));
}

// cuBLAS is column-major, so it sees a row-major matrix as its transpose. This is how it gets that transpose.
struct Operand {
  cublasOperation_t operation;
  int64_t leading;
};

std::optional<Operand> transpose_of(int64_t rows, int64_t columns, kernels::MatrixStrides strides) {
  if ((columns == 1 || strides.column == 1) && (rows == 1 || strides.row >= columns))
    return Operand{CUBLAS_OP_N, rows == 1 ? columns : strides.row};
  if ((rows == 1 || strides.row == 1) && (columns == 1 || strides.column >= rows))
    return Operand{CUBLAS_OP_T, columns == 1 ? rows : strides.column};
  return std::nullopt;
}

std::span<const kernels::BatchAxis> batch_of(const kernels::Gemm& product) {
  return {product.batch, static_cast<size_t>(product.batch_rank)};
}

cublasComputeType_t compute_type(Precision precision) {
  if (precision == Precision::float16) return CUBLAS_COMPUTE_32F_FAST_16F;
  return precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

}  // namespace

Blas::Blas(Gpu& gpu) : gpu_(gpu) {
  const cudaStream_t stream = gpu.stream();
  check(cublas().cublasCreate(&handle_), "starting");
  check(cublas().cublasSetStream(handle_, stream), "starting");
}

bool Blas::can_read_a(const kernels::Gemm& product) {
  return transpose_of(product.m, product.k, product.a) &&
         std::ranges::all_of(batch_of(product), [](const auto& axis) { return axis.a >= 0; });
}

bool Blas::can_read_b(const kernels::Gemm& product) {
  return transpose_of(product.k, product.n, product.b) &&
         std::ranges::all_of(batch_of(product), [](const auto& axis) { return axis.b >= 0; });
}

// c^T = b^T a^T. One call covers the longest axis of the batch.
void Blas::multiply(const kernels::Gemm& product, const float* a, const float* b, float* c, bool add,
                    Precision precision) {
  const Operand of_a = transpose_of(product.m, product.k, product.a).value();
  const Operand of_b = transpose_of(product.k, product.n, product.b).value();
  const auto axes = batch_of(product);
  const auto longest = std::ranges::max_element(axes, {}, &kernels::BatchAxis::size);
  const kernels::BatchAxis together = axes.empty() ? kernels::BatchAxis{1, 0, 0, 0} : *longest;
  LoopNest others(3);
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    if (axis != longest) others.loops.push_back({axis->size, {axis->a, axis->b, axis->c}});
  }

  const float one = 1, kept = add;
  gpu_.select();
  const std::lock_guard lock(mutex_);
  for (int64_t i = 0; i < others.count(); ++i) {
    int64_t at[3] = {};
    others.locate(i, at);
    check(cublas().cublasGemmStridedBatchedEx_64(
              handle_, of_b.operation, of_a.operation, product.n, product.m, product.k, &one, b + at[1],
              CUDA_R_32F, of_b.leading, together.b, a + at[0], CUDA_R_32F, of_a.leading, together.a, &kept,
              c + at[2], CUDA_R_32F, product.c_row, together.c, together.size, compute_type(precision),
              CUBLAS_GEMM_DEFAULT),
          "multiplying matrices");
  }
}

std::string describe_cublas() {
  const auto part = [](libraryPropertyType which) {
    int number = 0;
    check(cublas().cublasGetProperty(which, &number), "giving its version");
    return number;
  };
  return core::format("{}.{}.{}, from {}", part(MAJOR_VERSION), part(MINOR_VERSION), part(PATCH_LEVEL),
                      cublas().library.path());
}

}  // namespace nbla::cuda
