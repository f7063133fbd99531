// cuDNN's convolutions: what they check, which algorithms they offer, and how they are queued.
#include <atomic>
#include <cstring>

#include "cudnn_reference.hpp"
#include "device.hpp"

using namespace nbla::emulator;

namespace {

struct Algorithm {
  int number;
  bool implemented, deterministic;
  int workspace_per_element;  // bytes for each element of y
};

// In the order of the heuristics, which put the fastest first whether or not it is deterministic.
std::vector<Algorithm> algorithms_of(Pass pass) {
  if (pass == Pass::forward) {
    return {{CUDNN_CONVOLUTION_FWD_ALGO_DIRECT, false, true, 0},
            {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, true, true, 1},
            {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, true, true, 0}};
  }
  if (pass == Pass::backward_data) {
    return {{CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, true, false, 0},
            {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, true, true, 2}};
  }
  return {{CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD, false, true, 0},
          {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, true, false, 0},
          {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, true, true, 3}};
}

// The operands of any of the calls.
struct Request {
  Pass pass;
  cudnnHandle_t handle;
  cudnnTensorDescriptor_t x;
  cudnnFilterDescriptor_t w;
  cudnnConvolutionDescriptor_t conv;
  cudnnTensorDescriptor_t y;

  cudnnStatus_t check() const {
    if (!handle || !x || !w || !conv || !y || x->rank() == 0) return CUDNN_STATUS_BAD_PARAM;
    if (w->floats != x->floats || y->floats != x->floats) return CUDNN_STATUS_BAD_PARAM;
    if (!Convolution{*x, *w, *conv, *y}.is_consistent()) return CUDNN_STATUS_BAD_PARAM;
    return x->rank() <= 5 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
  }

  // Every pass has a deterministic algorithm for images that are packed in the filter's format, and only that
  // is emulated. NBLA_EMULATOR_CUDNN_ELEMENTS lowers the limit on their size to one that tests can reach.
  cudnnStatus_t support(const Algorithm& algorithm) const {
    if (!algorithm.implemented || !x->is_packed(w->format) || !y->is_packed(w->format))
      return CUDNN_STATUS_NOT_SUPPORTED;
    const char* const limit = std::getenv("NBLA_EMULATOR_CUDNN_ELEMENTS");
    const bool too_large = limit && std::max(x->extent(), y->extent()) > std::atoll(limit);
    return too_large ? CUDNN_STATUS_NOT_SUPPORTED_SHAPE : CUDNN_STATUS_SUCCESS;
  }

  size_t workspace(const Algorithm& algorithm) const { return algorithm.workspace_per_element * y->extent(); }

  cudnnStatus_t find(int number, Algorithm& found) const {
    if (const cudnnStatus_t status = check()) return status;
    for (const Algorithm& algorithm : algorithms_of(pass)) {
      if (algorithm.number == number) return support(found = algorithm);
    }
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
};

template <class Perf>
cudnnStatus_t rank_algorithms(const Request& request, int wanted, int* count, Perf* results) {
  if (wanted < 1 || !count || !results) return CUDNN_STATUS_BAD_PARAM;
  if (const cudnnStatus_t status = request.check()) return status;
  *count = 0;
  for (const Algorithm& algorithm : algorithms_of(request.pass)) {
    if (*count == wanted) break;
    Perf& result = results[(*count)++] = {};
    result.algo = static_cast<decltype(result.algo)>(algorithm.number);
    result.status = request.support(algorithm);
    result.time = -1;
    result.memory = request.workspace(algorithm);
    result.determinism = algorithm.deterministic ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC;
    // The heuristics may answer with the default math, whatever the descriptor has.
    result.mathType = request.conv->math == CUDNN_FMA_MATH ? CUDNN_DEFAULT_MATH : request.conv->math;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t workspace_size(const Request& request, int number, size_t* bytes) {
  Algorithm algorithm{};
  if (const cudnnStatus_t status = request.find(number, algorithm)) return status;
  *bytes = request.workspace(algorithm);
  return CUDNN_STATUS_SUCCESS;
}

// Only CUDNN_FMA_MATH rules out TF32.
Rounding rounding_of(cudnnMathType_t math) {
  if (math == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) return Rounding::float16;
  return math == CUDNN_FMA_MATH && !has_fault("tf32") ? Rounding::none : Rounding::tf32;
}

struct Buffers {
  const void *x, *w, *y;
  void* workspace;
  size_t workspace_bytes;
};

cudnnStatus_t run(const Request& request, int number, const void* alpha, const void* beta, Buffers buffers) {
  Algorithm algorithm{};
  if (const cudnnStatus_t status = request.find(number, algorithm)) return status;
  Convolution problem{*request.x, *request.w, *request.conv, *request.y};
  const size_t needed = request.workspace(algorithm);
  if (!alpha || !beta || buffers.workspace_bytes < needed) return CUDNN_STATUS_BAD_PARAM;

  const auto elements = [&](const void* data) { return Elements{const_cast<void*>(data), problem.x.floats}; };
  const Arrays arrays{elements(buffers.x), elements(buffers.w), elements(buffers.y)};
  if (reinterpret_cast<uintptr_t>(buffers.workspace) % 256 != 0) crash("cuDNN's workspace is misaligned");
  const std::pair<const void*, size_t> ranges[] = {
      {buffers.x, arrays.x.bytes(problem.x.extent())},
      {buffers.w, arrays.w.bytes(problem.w.as_tensor().extent())},
      {buffers.y, arrays.y.bytes(problem.y.extent())},
      {buffers.workspace, buffers.workspace_bytes}};
  for (const auto& [start, bytes] : ranges) {
    if (bytes == 0) continue;
    if (!start) return CUDNN_STATUS_BAD_PARAM;
    // Some real kernels take less, but those on tensor cores do not.
    if (reinterpret_cast<uintptr_t>(start) % 16 != 0) return CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER;
    if (!is_device_memory(start, bytes)) return CUDNN_STATUS_EXECUTION_FAILED;
  }
  if (current_device() != request.handle->device) return CUDNN_STATUS_EXECUTION_FAILED;

  if (has_fault("reversed_filter") || has_storage_fault(problem.x.floats))
    problem.conv.mode = CUDNN_CONVOLUTION;
  if (has_fault("filter_format")) problem.w.format = CUDNN_TENSOR_NCHW;
  if (has_fault("dilation")) std::reverse(problem.conv.dilation.begin(), problem.conv.dilation.end());
  if (has_fault("filter_gradient") && request.pass == Pass::backward_filter) problem.conv.pad.back() += 1;

  static std::atomic<int64_t> calls;
  // The scalars are the host's, and are read now.
  const Arithmetic arithmetic{
      .alpha = *static_cast<const float*>(alpha),
      .beta = has_fault("beta") ? 0 : *static_cast<const float*>(beta),
      .rounding = arrays.x.is_narrow() ? Rounding::none : rounding_of(problem.conv.math),
      .first_pixel = algorithm.deterministic ? 0 : 7 * ++calls};
  enqueue_kernel(request.handle->stream, [=, pass = request.pass] {
    if (needed) std::memset(buffers.workspace, 0xff, needed);
    convolve(pass, problem, arrays, arithmetic);
  });
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc,
                                                     cudnnFilterDescriptor_t wDesc,
                                                     cudnnConvolutionDescriptor_t convDesc,
                                                     cudnnTensorDescriptor_t yDesc, int wanted, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return rank_algorithms({Pass::forward, handle, xDesc, wDesc, convDesc, yDesc}, wanted, count, results);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc,
                                                      cudnnFilterDescriptor_t wDesc,
                                                      cudnnConvolutionDescriptor_t convDesc,
                                                      cudnnTensorDescriptor_t yDesc,
                                                      cudnnConvolutionFwdAlgo_t algo, size_t* bytes) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return workspace_size({Pass::forward, handle, xDesc, wDesc, convDesc, yDesc}, algo, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t xDesc,
                                      const void* x, cudnnFilterDescriptor_t wDesc, const void* w,
                                      cudnnConvolutionDescriptor_t convDesc, cudnnConvolutionFwdAlgo_t algo,
                                      void* workspace, size_t bytes, const void* beta,
                                      cudnnTensorDescriptor_t yDesc, void* y) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return run({Pass::forward, handle, xDesc, wDesc, convDesc, yDesc}, algo, alpha, beta,
             {x, w, y, workspace, bytes});
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t handle, cudnnFilterDescriptor_t wDesc,
                                                          cudnnTensorDescriptor_t dyDesc,
                                                          cudnnConvolutionDescriptor_t convDesc,
                                                          cudnnTensorDescriptor_t dxDesc, int wanted,
                                                          int* count,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* results) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return rank_algorithms({Pass::backward_data, handle, dxDesc, wDesc, convDesc, dyDesc}, wanted, count,
                         results);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t wDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t dxDesc, cudnnConvolutionBwdDataAlgo_t algo,
    size_t* bytes) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return workspace_size({Pass::backward_data, handle, dxDesc, wDesc, convDesc, dyDesc}, algo, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t wDesc, const void* w,
                                           cudnnTensorDescriptor_t dyDesc, const void* dy,
                                           cudnnConvolutionDescriptor_t convDesc,
                                           cudnnConvolutionBwdDataAlgo_t algo, void* workspace, size_t bytes,
                                           const void* beta, cudnnTensorDescriptor_t dxDesc, void* dx) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return run({Pass::backward_data, handle, dxDesc, wDesc, convDesc, dyDesc}, algo, alpha, beta,
             {dx, w, dy, workspace, bytes});
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t dwDesc, int wanted, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return rank_algorithms({Pass::backward_filter, handle, xDesc, dwDesc, convDesc, dyDesc}, wanted, count,
                         results);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t dwDesc,
    cudnnConvolutionBwdFilterAlgo_t algo, size_t* bytes) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return workspace_size({Pass::backward_filter, handle, xDesc, dwDesc, convDesc, dyDesc}, algo, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t xDesc, const void* x,
                                             cudnnTensorDescriptor_t dyDesc, const void* dy,
                                             cudnnConvolutionDescriptor_t convDesc,
                                             cudnnConvolutionBwdFilterAlgo_t algo, void* workspace,
                                             size_t bytes, const void* beta, cudnnFilterDescriptor_t dwDesc,
                                             void* dw) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return run({Pass::backward_filter, handle, xDesc, dwDesc, convDesc, dyDesc}, algo, alpha, beta,
             {x, dw, dy, workspace, bytes});
}
