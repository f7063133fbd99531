// The calls of cuBLASLt that the plugin makes, as NVIDIA documents them: one product, with an epilogue.
#include <cublasLt.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "matrices.hpp"

using namespace nbla::emulator;

struct cublasLtContext {
  int device;
};

namespace {

// What lies within the opaque structs.

struct Operation {
  cublasComputeType_t compute;
  cublasOperation_t of_a = CUBLAS_OP_N, of_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
};

struct MatrixLayout {
  cudaDataType type;
  int64_t rows, columns, leading;

  Matrices at(const void* data, cublasOperation_t op) const {
    const bool is_plain = op == CUBLAS_OP_N;
    return {{const_cast<void*>(data), *format_of(type)},
            op,
            is_plain ? rows : columns,
            is_plain ? columns : rows,
            leading,
            0};
  }
};

struct Wishes {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};  // of A, B, C and D
};

// It needs all that the wishes allow.
struct Algorithm {
  Wishes wishes;
  uintptr_t bias_alignment;
};

template <class Opaque, class Contents>
void put(Opaque* opaque, const Contents& contents) {
  static_assert(sizeof(Contents) <= sizeof(Opaque));
  new (opaque) Contents(contents);
}

template <class Opaque, class Contents>
cublasStatus_t create(Opaque** made, const Contents& contents) {
  put(*made = new Opaque, contents);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(auto* opaque) {
  delete opaque;
  return CUBLAS_STATUS_SUCCESS;
}

template <class Contents>
Contents& within(const void* opaque) {
  return *std::launder(static_cast<Contents*>(const_cast<void*>(opaque)));
}

template <class Field>
cublasStatus_t assign(Field& field, const void* value, size_t size) {
  if (size != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

uintptr_t alignment_of(const void* address) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(address) | 256;
  return bits & -bits;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  *handle = new cublasLtContext{current_device()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  return scale == CUDA_R_32F ? create(operation, Operation{compute}) : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                                              cublasLtMatmulDescAttributes_t which, const void* value,
                                              size_t size) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  Operation& operation = within<Operation>(opaque);
  switch (which) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(operation.of_a, value, size);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(operation.of_b, value, size);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(operation.epilogue, value, size);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(operation.bias, value, size);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  if (!format_of(type)) return CUBLAS_STATUS_NOT_SUPPORTED;
  return create(layout, MatrixLayout{type, int64_t(rows), int64_t(columns), leading});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* wishes) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  return create(wishes, Wishes{});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t which,
                                                    const void* value, size_t size) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  Wishes& wishes = within<Wishes>(opaque);
  switch (which) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return assign(wishes.workspace_bytes, value, size);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return assign(wishes.reductions, value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return assign(wishes.alignments[0], value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return assign(wishes.alignments[1], value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return assign(wishes.alignments[2], value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return assign(wishes.alignments[3], value, size);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy(operation); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) { return destroy(wishes); }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
  *count = 1;
  results[0] = {};
  put(&results[0].algo, Algorithm{within<Wishes>(wishes), alignment_of(within<Operation>(operation).bias)});
  return CUBLAS_STATUS_SUCCESS;
}

// D = activation(alpha op(A) op(B) + beta C + bias), where the bias has an element for each row of D.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t opaque, const void* alpha,
                              const void* A, cublasLtMatrixLayout_t of_a, const void* B,
                              cublasLtMatrixLayout_t of_b, const void* beta, const void* C,
                              cublasLtMatrixLayout_t of_c, void* D, cublasLtMatrixLayout_t of_d,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  NBLA_LIBRARY_CALL(cublasStatus_t);
  const Operation operation = within<Operation>(opaque);
  const auto& [wishes, bias_alignment] = within<Algorithm>(algo);
  const Matrices a = within<MatrixLayout>(of_a).at(A, operation.of_a),
                 b = within<MatrixLayout>(of_b).at(B, operation.of_b),
                 c = within<MatrixLayout>(of_c).at(C, CUBLAS_OP_N),
                 d = within<MatrixLayout>(of_d).at(D, CUBLAS_OP_N);
  const Elements bias{operation.bias, d.elements.format};
  const std::optional<Rounding> rounding = rounding_of(operation.compute);
  const bool has_bias = operation.epilogue & CUBLASLT_EPILOGUE_BIAS;
  const int activation = operation.epilogue & ~CUBLASLT_EPILOGUE_BIAS;
  const bool is_emulated = operation.epilogue == CUBLASLT_EPILOGUE_BIAS ||
                           operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
                           activation == CUBLASLT_EPILOGUE_RELU || activation == CUBLASLT_EPILOGUE_GELU;
  const auto has_format = [&](const Matrices& x) { return x.elements.format == d.elements.format; };
  if (!rounding || !is_emulated || !has_format(a) || !has_format(b) || !has_format(c) ||
      (d.elements.is_narrow() && operation.compute != CUBLAS_COMPUTE_32F))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (!c.is_valid() || c.rows != d.rows || c.columns != d.columns || (C == D && c.leading != d.leading) ||
      (has_bias && !bias.data))
    return CUBLAS_STATUS_INVALID_VALUE;
  if (!a.is_valid() || !b.is_valid() || !d.is_valid() || a.rows != d.rows || b.columns != d.columns ||
      a.columns != b.rows || workspace_bytes < wishes.workspace_bytes || alignment_of(workspace) < 256)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (current_device() != handle->device || !a.is_on_device(1) || !b.is_on_device(1) || !d.is_on_device(1) ||
      !c.is_on_device(1) || (has_bias && !is_device_memory(bias.data, bias.bytes(d.rows))) ||
      !is_device_memory(workspace, workspace_bytes))
    return CUBLAS_STATUS_EXECUTION_FAILED;

  const void* const arrays[] = {A, B, C, D};
  for (int i = 0; i < 4; ++i) {
    if (alignment_of(arrays[i]) < wishes.alignments[i])
      crash("cuBLASLt's algorithm meets a misaligned matrix");
  }
  if (alignment_of(bias.data) < bias_alignment) crash("cuBLASLt's algorithm meets a misaligned bias");
  if (bias.is_narrow() && (wishes.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE))
    crash("cuBLASLt may add up in 16 bits");

  const float scale = *static_cast<const float*>(alpha);
  const float kept = has_fault("addend") ? 0 : *static_cast<const float*>(beta);
  const bool adds_bias = has_bias && !has_fault("bias"), drops_nan = relu_drops_nan(d.rows * d.columns);
  enqueue_kernel(stream, [=] {
    std::vector<float> memory(d.rows * d.columns);
    const Matrices sums{{memory.data(), FloatFormat::float32}, CUBLAS_OP_N, d.rows, d.columns, d.rows, 0};
    multiply(scale, a, b, 0, sums, 0, *rounding);
    for (int64_t j = 0; j < d.columns; ++j) {
      for (int64_t i = 0; i < d.rows; ++i) {
        float value = memory[sums.at(0, i, j)];
        if (kept != 0) value += kept * c.elements.get(c.at(0, i, j));
        if (adds_bias) value += bias.get(i);
        if (activation == CUBLASLT_EPILOGUE_RELU) value = relu(value, drops_nan);
        if (activation == CUBLASLT_EPILOGUE_GELU) value = gelu_by_tanh(value);
        d.elements.set(d.at(0, i, j), value);
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
