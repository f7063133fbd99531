#include "cuda/libraries/cudnn_calls.hpp"

#include "core/error.hpp"
#include "core/integers.hpp"
#include "ops/base/chain_storage.hpp"

namespace nbla::cuda {
namespace {

constexpr size_t workspace_alignment = 256;

// Before cuDNN 9.2, which names it, no call gives this status.
constexpr int part_failed_to_load = 1008;

// The engines and heuristics are parts too, which cuDNN loads when it needs them.
void check_parts(cudnnStatus_t status) {
  NBLA_REQUIRE(status != CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE &&
                   status != CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH && status != part_failed_to_load,
               "a part of cuDNN is missing, or of another version than '{}' ({}). Install the whole of one "
               "version, as by pip install --force-reinstall nvidia-cudnn-cu13, and take any other off "
               "LD_LIBRARY_PATH.",
               cudnn().library.path(), cudnn().cudnnGetErrorString(status));
}

}  // namespace

const Cudnn& cudnn() {
  static const Cudnn& loaded = *new Cudnn;
  return loaded;
}

void check_cudnn(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  check_parts(status);
  const bool lacks_memory = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  core::fail(lacks_memory ? Exception::Kind::memory : Exception::Kind::runtime, "cuDNN failed while {}: {}",
             doing, cudnn().cudnnGetErrorString(status));
}

bool cudnn_accepts(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return true;
  check_parts(status);
  cudaGetLastError();
  return false;
}

cudnnDataType_t cudnn_type(core::DType dtype) {
  if (dtype == ops::bfloat16_bits) return CUDNN_DATA_BFLOAT16;
  return dtype == core::DType::float16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
}

int64_t with_room_to_align(size_t workspace_bytes) {
  return workspace_bytes ? workspace_bytes + workspace_alignment : 0;
}

void* aligned_workspace(void* memory) {
  return reinterpret_cast<void*>(core::round_up(reinterpret_cast<intptr_t>(memory), workspace_alignment));
}

}  // namespace nbla::cuda
