// The calls of cuBLAS that the plugin makes, as NVIDIA documents them. Matrices are column-major.
#include <cublas_v2.h>

#include <vector>

#include "device.hpp"
#include "products.hpp"

using namespace nbla::emulator;

struct cublasContext {
  int device = 0;
  cudaStream_t stream = nullptr;
};

namespace {

// A batch of matrices X, each of which counts as op(X).
struct Matrices {
  const void* data;
  cublasOperation_t op;
  int64_t rows, columns;  // of op(X)
  int64_t leading, stride;

  int64_t stored_rows() const { return op == CUBLAS_OP_N ? rows : columns; }
  int64_t stored_columns() const { return op == CUBLAS_OP_N ? columns : rows; }
  int64_t extent() const { return rows && columns ? (stored_columns() - 1) * leading + stored_rows() : 0; }

  bool is_valid() const {
    return (op == CUBLAS_OP_N || op == CUBLAS_OP_T || op == CUBLAS_OP_C) && rows >= 0 && columns >= 0 &&
           leading >= std::max<int64_t>(1, stored_rows());
  }
  bool is_on_device(int64_t count) const {
    return extent() == 0 || is_device_memory(data, ((count - 1) * stride + extent()) * sizeof(float));
  }

  float& at(int64_t item, int64_t row, int64_t column) const {
    float* const matrix = static_cast<float*>(const_cast<void*>(data)) + item * stride;
    return op == CUBLAS_OP_N ? matrix[row + column * leading] : matrix[column + row * leading];
  }
};

void multiply(float alpha, const Matrices& a, const Matrices& b, float beta, const Matrices& c, int64_t item,
              Rounding rounding) {
  const int64_t m = c.rows, depth = a.columns;
  std::vector<float> columns(m * depth), sums;
  for (int64_t l = 0; l < depth; ++l) {
    for (int64_t i = 0; i < m; ++i) columns[i + l * m] = rounded(a.at(item, i, l), rounding);
  }
  for (int64_t j = 0; j < c.columns; ++j) {
    sums.assign(m, 0);
    for (int64_t l = 0; l < depth; ++l)
      add_multiple(sums.data(), rounded(b.at(item, l, j), rounding), &columns[l * m], m);
    for (int64_t i = 0; i < m; ++i) blend(alpha, sums[i], beta, c.at(item, i, j));
  }
}

}  // namespace

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  if (!handle) return CUBLAS_STATUS_INVALID_VALUE;
  *handle = new cublasContext{.device = current_device()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  *value = type == MAJOR_VERSION   ? CUBLAS_VER_MAJOR
           : type == MINOR_VERSION ? CUBLAS_VER_MINOR
                                   : CUBLAS_VER_PATCH;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_ALLOC_FAILED: return "CUBLAS_STATUS_ALLOC_FAILED";
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "CUBLAS_STATUS_INTERNAL_ERROR";
  }
}

// C = alpha op(A) op(B) + beta C for each item, where op(A) is m x k and op(B) is k x n.
cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t transa,
                                             cublasOperation_t transb, int64_t m, int64_t n, int64_t k,
                                             const void* alpha, const void* A, cudaDataType Atype,
                                             int64_t lda, long long strideA, const void* B,
                                             cudaDataType Btype, int64_t ldb, long long strideB,
                                             const void* beta, void* C, cudaDataType Ctype, int64_t ldc,
                                             long long strideC, int64_t batchCount,
                                             cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  Matrices a{A, transa, m, k, lda, strideA};
  const Matrices b{B, transb, k, n, ldb, strideB}, c{C, CUBLAS_OP_N, m, n, ldc, strideC};
  if (!a.is_valid() || !b.is_valid() || !c.is_valid() || batchCount < 0 || !alpha || !beta)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (Atype != CUDA_R_32F || Btype != CUDA_R_32F || Ctype != CUDA_R_32F || algo != CUBLAS_GEMM_DEFAULT)
    return CUBLAS_STATUS_NOT_SUPPORTED;

  Rounding rounding;
  switch (computeType) {
    case CUBLAS_COMPUTE_32F: rounding = has_fault("tf32") ? Rounding::tf32 : Rounding::none; break;
    case CUBLAS_COMPUTE_32F_FAST_TF32: rounding = Rounding::tf32; break;
    case CUBLAS_COMPUTE_32F_FAST_16F: rounding = Rounding::float16; break;
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (m == 0 || n == 0 || batchCount == 0) return CUBLAS_STATUS_SUCCESS;

  // What cuBLAS leaves undefined is refused here: results that overlap, and strides that go backwards.
  if (batchCount > 1 && (strideA < 0 || strideB < 0 || strideC < c.extent()))
    return CUBLAS_STATUS_INVALID_VALUE;
  if (current_device() != handle->device || !a.is_on_device(batchCount) || !b.is_on_device(batchCount) ||
      !c.is_on_device(batchCount))
    return CUBLAS_STATUS_EXECUTION_FAILED;

  if (has_fault("leading_dimension")) a.leading = a.stored_rows();
  if (has_fault("batch_stride")) a.stride = 0;
  // The scalars are the host's, and are read now.
  const float scale = *static_cast<const float*>(alpha);
  const float kept = has_fault("beta") ? 0 : *static_cast<const float*>(beta);
  enqueue(handle->stream, [=] {
    for (int64_t item = 0; item < batchCount; ++item) multiply(scale, a, b, kept, c, item, rounding);
  });
  return CUBLAS_STATUS_SUCCESS;
}
