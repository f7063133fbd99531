#include "cuda/libraries/blas_lt.hpp"

#include <array>

#include "cuda/libraries/library.hpp"

namespace nbla::cuda {
namespace {

// Of every array. cuBLASLt would otherwise count on 256.
constexpr uint32_t alignment = 16;

struct CublasLt {
  Library library{"cublasLt", CUBLAS_VER_MAJOR};

  NBLA_IMPORT(cublasLtCreate);
  NBLA_IMPORT(cublasLtMatmulDescCreate);
  NBLA_IMPORT(cublasLtMatmulDescDestroy);
  NBLA_IMPORT(cublasLtMatmulDescSetAttribute);
  NBLA_IMPORT(cublasLtMatrixLayoutCreate);
  NBLA_IMPORT(cublasLtMatrixLayoutDestroy);
  NBLA_IMPORT(cublasLtMatmulPreferenceCreate);
  NBLA_IMPORT(cublasLtMatmulPreferenceDestroy);
  NBLA_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  NBLA_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  NBLA_IMPORT(cublasLtMatmul);
};

const CublasLt& lt() {
  static const CublasLt& loaded = *new CublasLt;
  return loaded;
}

bool succeeds(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) cudaGetLastError();
  return status == CUBLAS_STATUS_SUCCESS;
}

// `rows` and `columns` are those of op(x).
bool describe(cublasLtMatrixLayout_t& layout, cudaDataType type, cublasOperation_t operation, int64_t rows,
              int64_t columns, int64_t leading) {
  if (operation != CUBLAS_OP_N) std::swap(rows, columns);
  return succeeds(lt().cublasLtMatrixLayoutCreate(&layout, type, rows, columns, leading));
}

// By default, the parts of a float16 result may be added up in float16.
bool describe(cublasLtMatmulPreference_t& wishes, uint64_t workspace_bytes) {
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return succeeds(lt().cublasLtMatmulPreferenceSetAttribute(wishes, attribute, &value, sizeof value));
  };
  return succeeds(lt().cublasLtMatmulPreferenceCreate(&wishes)) &&
         set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes) &&
         set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}) &&
         set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment) &&
         set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment) &&
         set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment) &&
         set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment);
}

}  // namespace

struct BlasLt::Prepared {
  ~Prepared() {
    if (operation) lt().cublasLtMatmulDescDestroy(operation);
    for (const cublasLtMatrixLayout_t layout : {a, b, d}) {
      if (layout) lt().cublasLtMatrixLayoutDestroy(layout);
    }
    if (wishes) lt().cublasLtMatmulPreferenceDestroy(wishes);
  }

  bool set(cublasLtMatmulDescAttributes_t attribute, auto value) {
    return succeeds(lt().cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value));
  }

  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t a = nullptr, b = nullptr, d = nullptr;
  cublasLtMatmulPreference_t wishes = nullptr;
  cublasLtMatmulHeuristicResult_t choice{};
};

BlasLt::BlasLt(Gpu& gpu, Storage workspace) : gpu_(gpu), workspace_(std::move(workspace)) {
  if (!succeeds(lt().cublasLtCreate(&handle_))) handle_ = nullptr;
}

std::shared_ptr<BlasLt::Prepared> BlasLt::prepare(const LtProduct& product, const void* bias) const {
  const auto made = std::make_shared<Prepared>();
  // The heuristics take the bias's alignment from its address, so they get the least that it can have.
  const uintptr_t least_aligned_bias = reinterpret_cast<uintptr_t>(bias) | alignment;
  int count = 0;
  const bool is_chosen =
      succeeds(lt().cublasLtMatmulDescCreate(&made->operation, product.compute, CUDA_R_32F)) &&
      made->set(CUBLASLT_MATMUL_DESC_TRANSA, product.a_operation) &&
      made->set(CUBLASLT_MATMUL_DESC_TRANSB, product.b_operation) &&
      made->set(CUBLASLT_MATMUL_DESC_EPILOGUE, product.epilogue) &&
      (!bias || made->set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, least_aligned_bias)) &&
      describe(made->a, product.type, product.a_operation, product.m, product.k, product.a_leading) &&
      describe(made->b, product.type, product.b_operation, product.k, product.n, product.b_leading) &&
      describe(made->d, product.type, CUBLAS_OP_N, product.m, product.n, product.d_leading) &&
      describe(made->wishes, workspace_.bytes()) &&
      succeeds(lt().cublasLtMatmulAlgoGetHeuristic(handle_, made->operation, made->a, made->b, made->d,
                                                   made->d, made->wishes, 1, &made->choice, &count));
  return is_chosen && count == 1 && made->choice.state == CUBLAS_STATUS_SUCCESS ? made : nullptr;
}

bool BlasLt::multiply(const LtProduct& product, const void* a, const void* b, const void* bias, const void* c,
                      void* d) {
  const auto is_aligned = [](const void* array) {
    return reinterpret_cast<uintptr_t>(array) % alignment == 0;
  };
  if (!handle_ || !std::ranges::all_of(std::array<const void*, 5>{a, b, bias, c, d}, is_aligned))
    return false;
  constexpr size_t most_kept = 4096;
  if (prepared_.size() >= most_kept) prepared_.clear();
  if (!prepared_.contains(product)) prepared_[product] = prepare(product, bias);
  std::shared_ptr<Prepared>& call = prepared_[product];
  const float one = 1, kept = c != nullptr;
  const bool is_queued =
      call && call->set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias) &&
      succeeds(lt().cublasLtMatmul(handle_, call->operation, &one, a, call->a, b, call->b, &kept, c ? c : d,
                                   call->d, d, call->d, &call->choice.algo, workspace_.memory(),
                                   workspace_.bytes(), gpu_.stream()));
  if (!is_queued) call = nullptr;
  return is_queued;
}

}  // namespace nbla::cuda
