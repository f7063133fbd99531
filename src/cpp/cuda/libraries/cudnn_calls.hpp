// The functions of cuDNN, and what their statuses mean.
#pragma once

#include <cudnn.h>

#include "core/dtype.hpp"
#include "cuda/libraries/library.hpp"

namespace nbla::cuda {

struct Cudnn {
  // The library itself only forwards to these three, and aborts the process if one is missing.
  Cudnn() {
    for (const char* const part : {"cudnn_graph", "cudnn_ops", "cudnn_cnn"})
      library.load_part(part, CUDNN_MAJOR);
  }

  Library library{"cudnn", CUDNN_MAJOR};

  NBLA_IMPORT(cudnnCreate);
  NBLA_IMPORT(cudnnSetStream);
  NBLA_IMPORT(cudnnGetVersion);
  NBLA_IMPORT(cudnnGetCudartVersion);
  NBLA_IMPORT(cudnnGetErrorString);
  NBLA_IMPORT(cudnnCreateTensorDescriptor);
  NBLA_IMPORT(cudnnSetTensorNdDescriptor);
  NBLA_IMPORT(cudnnDestroyTensorDescriptor);
  NBLA_IMPORT(cudnnCreateFilterDescriptor);
  NBLA_IMPORT(cudnnSetFilterNdDescriptor);
  NBLA_IMPORT(cudnnDestroyFilterDescriptor);
  NBLA_IMPORT(cudnnCreateConvolutionDescriptor);
  NBLA_IMPORT(cudnnSetConvolutionNdDescriptor);
  NBLA_IMPORT(cudnnSetConvolutionGroupCount);
  NBLA_IMPORT(cudnnSetConvolutionMathType);
  NBLA_IMPORT(cudnnDestroyConvolutionDescriptor);
  NBLA_IMPORT(cudnnGetConvolutionForwardAlgorithm_v7);
  NBLA_IMPORT(cudnnGetConvolutionForwardWorkspaceSize);
  NBLA_IMPORT(cudnnConvolutionForward);
  NBLA_IMPORT(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  NBLA_IMPORT(cudnnGetConvolutionBackwardDataWorkspaceSize);
  NBLA_IMPORT(cudnnConvolutionBackwardData);
  NBLA_IMPORT(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  NBLA_IMPORT(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  NBLA_IMPORT(cudnnConvolutionBackwardFilter);
  NBLA_IMPORT(cudnnBackendCreateDescriptor);
  NBLA_IMPORT(cudnnBackendDestroyDescriptor);
  NBLA_IMPORT(cudnnBackendSetAttribute);
  NBLA_IMPORT(cudnnBackendGetAttribute);
  NBLA_IMPORT(cudnnBackendFinalize);
  NBLA_IMPORT(cudnnBackendExecute);
};

const Cudnn& cudnn();

// Raises unless `status` is success. `doing` completes "failed while".
void check_cudnn(cudnnStatus_t status, const char* doing);
// For the calls whose failure only rules out an algorithm. cuDNN refuses with statuses of every kind.
bool cudnn_accepts(cudnnStatus_t status);

cudnnDataType_t cudnn_type(core::DType dtype);

// The bytes that a workspace needs if it may start anywhere, and where it then starts.
int64_t with_room_to_align(size_t workspace_bytes);
void* aligned_workspace(void* memory);

}  // namespace nbla::cuda
