// The calls of cuBLAS that the plugin makes, as NVIDIA documents them.
#include <cublas_v2.h>

#include "matrices.hpp"

using namespace nbla::emulator;

struct cublasContext {
  int device = 0;
  cudaStream_t stream = nullptr;
  bool has_workspace = false, sums_in_float32 = false;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  if (!handle) return CUBLAS_STATUS_INVALID_VALUE;
  *handle = new cublasContext{.device = current_device()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  handle->stream = stream;
  handle->has_workspace = false;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t bytes) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0 || !is_device_memory(workspace, bytes))
    return CUBLAS_STATUS_INVALID_VALUE;
  handle->has_workspace = true;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  if (mode != CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) return CUBLAS_STATUS_NOT_SUPPORTED;
  handle->sums_in_float32 = true;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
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
  NBLA_LIBRARY_CALL(cublasStatus_t);
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!format_of(Atype)) return CUBLAS_STATUS_NOT_SUPPORTED;
  const FloatFormat format = *format_of(Atype);
  Matrices a{{const_cast<void*>(A), format}, transa, m, k, lda, strideA};
  const Matrices b{{const_cast<void*>(B), format}, transb, k, n, ldb, strideB},
      c{{C, format}, CUBLAS_OP_N, m, n, ldc, strideC};
  if (!a.is_valid() || !b.is_valid() || !c.is_valid() || batchCount < 0 || !alpha || !beta)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (Btype != Atype || Ctype != Atype || algo != CUBLAS_GEMM_DEFAULT ||
      (c.elements.is_narrow() && computeType != CUBLAS_COMPUTE_32F))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (c.elements.is_narrow() && !handle->sums_in_float32) crash("cuBLAS may add up in 16 bits");
  if (handle->stream && handle->stream->captured && !handle->has_workspace)
    crash("cuBLAS would allocate within a graph");

  const std::optional<Rounding> rounding = rounding_of(computeType);
  if (!rounding) return CUBLAS_STATUS_NOT_SUPPORTED;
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
  const float kept = has_fault("beta") || has_storage_fault(format) ? 0 : *static_cast<const float*>(beta);
  enqueue_kernel(handle->stream, [=] {
    for (int64_t item = 0; item < batchCount; ++item) multiply(scale, a, b, kept, c, item, *rounding);
  });
  return CUBLAS_STATUS_SUCCESS;
}
