#include "cuda/libraries/blas.hpp"

#include <cublas_v2.h>

#include "core/loop_nest.hpp"
#include "cuda/libraries/blas_lt.hpp"
#include "cuda/libraries/library.hpp"

namespace nbla::cuda {
namespace {

struct Cublas {
  Library library{"cublas", CUBLAS_VER_MAJOR};

  NBLA_IMPORT(cublasCreate);
  NBLA_IMPORT(cublasSetStream);
  NBLA_IMPORT(cublasSetWorkspace);
  NBLA_IMPORT(cublasSetMathMode);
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
struct BlasOperand {
  cublasOperation_t operation;
  int64_t leading;
};

std::optional<BlasOperand> transpose_of(int64_t rows, int64_t columns, kernels::MatrixStrides strides) {
  if ((columns == 1 || strides.column == 1) && (rows == 1 || strides.row >= columns))
    return BlasOperand{CUBLAS_OP_N, rows == 1 ? columns : strides.row};
  if ((rows == 1 || strides.row == 1) && (columns == 1 || strides.column >= rows))
    return BlasOperand{CUBLAS_OP_T, columns == 1 ? rows : strides.column};
  return std::nullopt;
}

std::span<const kernels::BatchAxis> batch_of(const kernels::Gemm& product) {
  return {product.batch, static_cast<size_t>(product.batch_rank)};
}

cudaDataType data_type(Precision precision) {
  if (precision == Precision::stored_bfloat16) return CUDA_R_16BF;
  return precision == Precision::stored_float16 ? CUDA_R_16F : CUDA_R_32F;
}

cublasComputeType_t compute_type(Precision precision) {
  if (precision == Precision::float16) return CUBLAS_COMPUTE_32F_FAST_16F;
  return precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cublasLtEpilogue_t lt_epilogue(const BlasEpilogue& epilogue) {
  switch (epilogue.activation) {
    case ProductActivation::relu: return epilogue.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case ProductActivation::gelu: return epilogue.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    default: return epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

}  // namespace

// With a workspace of its own, cuBLAS allocates nothing within a graph. The sizes are those that NVIDIA
// recommends.
Blas::Blas(Gpu& gpu) : gpu_(gpu), workspace_(gpu.compute_capability() >= 90 ? 32 << 20 : 4 << 20, &gpu) {
  const Gpu::Selection selection(gpu);
  check(cublas().cublasCreate(&handle_), "starting");
  // By default, the parts of a float16 result may be added up in float16.
  check(cublas().cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "starting");
  lt_ = new BlasLt(gpu, workspace_);
}

// Setting the stream resets the workspace.
void Blas::use_stream(cudaStream_t stream) {
  if (stream == stream_) return;
  stream_ = nullptr;
  check(cublas().cublasSetStream(handle_, stream), "choosing its stream");
  check(cublas().cublasSetWorkspace(handle_, workspace_.memory(), workspace_.bytes()),
        "taking its workspace");
  stream_ = stream;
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
void Blas::multiply(const kernels::Gemm& product, const void* a, const void* b, void* c, bool add,
                    Precision precision) {
  const BlasOperand of_a = transpose_of(product.m, product.k, product.a).value();
  const BlasOperand of_b = transpose_of(product.k, product.n, product.b).value();
  const auto axes = batch_of(product);
  const auto longest = std::ranges::max_element(axes, {}, &kernels::BatchAxis::size);
  const kernels::BatchAxis together = axes.empty() ? kernels::BatchAxis{1, 0, 0, 0} : *longest;
  LoopNest others(3);
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    if (axis != longest) others.loops.push_back({axis->size, {axis->a, axis->b, axis->c}});
  }

  const float one = 1, kept = add;
  const cudaDataType type = data_type(precision);
  const int64_t size = size_of(storage_of(precision));
  const Gpu::Selection selection(gpu_);
  const std::lock_guard lock(mutex_);
  use_stream(gpu_.stream());
  for (int64_t i = 0; i < others.count(); ++i) {
    int64_t at[3] = {};
    others.locate(i, at);
    check(cublas().cublasGemmStridedBatchedEx_64(
              handle_, of_b.operation, of_a.operation, product.n, product.m, product.k, &one,
              static_cast<const char*>(b) + at[1] * size, type, of_b.leading, together.b,
              static_cast<const char*>(a) + at[0] * size, type, of_a.leading, together.a, &kept,
              static_cast<char*>(c) + at[2] * size, type, product.c_row, together.c, together.size,
              compute_type(precision), CUBLAS_GEMM_DEFAULT),
          "multiplying matrices");
  }
}

bool Blas::multiply_and_finish(const kernels::Gemm& product, const void* a, const void* b,
                               const BlasEpilogue& epilogue, void* c, Precision precision) {
  if (!has_epilogues || product.batch_rank > 0) return false;
  const BlasOperand of_a = transpose_of(product.m, product.k, product.a).value();
  const BlasOperand of_b = transpose_of(product.k, product.n, product.b).value();
  const Gpu::Selection selection(gpu_);
  const std::lock_guard lock(mutex_);
  return lt_->multiply(
      {of_b.operation, of_a.operation, product.n, product.m, product.k, of_b.leading, of_a.leading,
       product.c_row, data_type(precision), compute_type(precision), lt_epilogue(epilogue)},
      b, a, epilogue.bias, epilogue.addend, c);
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
