// cuDNN's handle and descriptors, with the checks that NVIDIA documents.
#include "cudnn_descriptors.hpp"

#include <algorithm>
#include <climits>

#include "device.hpp"

namespace {

std::vector<int64_t> packed_strides(const std::vector<int64_t>& sizes, cudnnTensorFormat_t format) {
  const bool channels_last = format == CUDNN_TENSOR_NHWC;
  std::vector<int64_t> strides(sizes.size(), 1);
  int64_t stride = channels_last ? sizes[1] : 1;
  for (int axis = static_cast<int>(sizes.size()) - 1; axis >= 0; --axis) {
    if (channels_last && axis == 1) continue;
    strides[axis] = stride;
    stride *= sizes[axis];
  }
  return strides;
}

bool all_at_least(const int* values, int count, int least) {
  return std::all_of(values, values + count, [&](int value) { return value >= least; });
}

template <class Object>
cudnnStatus_t create(Object** object) {
  if (!object) return CUDNN_STATUS_BAD_PARAM;
  *object = new Object;
  return CUDNN_STATUS_SUCCESS;
}

template <class Object>
cudnnStatus_t destroy(Object* object) {
  delete object;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

std::optional<nbla::emulator::FloatFormat> floats_of(cudnnDataType_t type) {
  using nbla::emulator::FloatFormat;
  switch (type) {
    case CUDNN_DATA_FLOAT: return FloatFormat::float32;
    case CUDNN_DATA_HALF: return FloatFormat::float16;
    case CUDNN_DATA_BFLOAT16: return FloatFormat::bfloat16;
    default: return std::nullopt;
  }
}

int64_t cudnnTensorStruct::extent() const {
  int64_t last = 0;
  for (int axis = 0; axis < rank(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  return last + 1;
}

// cuDNN tells the format from the strides, even from those of dimensions of size 1.
bool cudnnTensorStruct::is_packed(cudnnTensorFormat_t format) const {
  return strides == packed_strides(sizes, format);
}

cudnnTensorStruct cudnnFilterStruct::as_tensor() const {
  return {sizes, packed_strides(sizes, format), floats};
}

size_t cudnnGetVersion() { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion() { return CUDART_VERSION; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType type, int* value) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  *value = type == MAJOR_VERSION ? CUDNN_MAJOR : type == MINOR_VERSION ? CUDNN_MINOR : CUDNN_PATCHLEVEL;
  return CUDNN_STATUS_SUCCESS;
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
    case CUDNN_STATUS_SUCCESS: return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER: return "CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER";
    case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_NOT_SUPPORTED_SHAPE: return "CUDNN_STATUS_NOT_SUPPORTED_SHAPE";
    case CUDNN_STATUS_EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
    default: return "CUDNN_STATUS_INTERNAL_ERROR";
  }
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  if (!handle) return CUDNN_STATUS_BAD_PARAM;
  *handle = new cudnnContext{.device = nbla::emulator::current_device()};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  if (!handle) return CUDNN_STATUS_BAD_PARAM;
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return create(tensor);
}
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return destroy(tensor);
}

// A tensor may span 2 Giga-elements.
cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t dataType, int nbDims,
                                         const int dimA[], const int strideA[]) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  if (!tensor) return CUDNN_STATUS_BAD_PARAM;
  if (!floats_of(dataType) || nbDims < 4 || nbDims > CUDNN_DIM_MAX) return CUDNN_STATUS_NOT_SUPPORTED;
  if (!all_at_least(dimA, nbDims, 1) || !all_at_least(strideA, nbDims, 1)) return CUDNN_STATUS_BAD_PARAM;
  const cudnnTensorStruct described{{dimA, dimA + nbDims}, {strideA, strideA + nbDims}, *floats_of(dataType)};
  if (described.extent() > INT_MAX) return CUDNN_STATUS_NOT_SUPPORTED;
  *tensor = described;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filter) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return create(filter);
}
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return destroy(filter);
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t dataType,
                                         cudnnTensorFormat_t format, int nbDims, const int filterDimA[]) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  if (!filter || (format != CUDNN_TENSOR_NCHW && format != CUDNN_TENSOR_NHWC)) return CUDNN_STATUS_BAD_PARAM;
  if (!floats_of(dataType) || nbDims < 4 || nbDims > CUDNN_DIM_MAX) return CUDNN_STATUS_NOT_SUPPORTED;
  if (!all_at_least(filterDimA, nbDims, 1)) return CUDNN_STATUS_BAD_PARAM;
  *filter = {{filterDimA, filterDimA + nbDims}, format, *floats_of(dataType)};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* conv) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return create(conv);
}
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t conv) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  return destroy(conv);
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t conv, int arrayLength,
                                              const int padA[], const int filterStrideA[],
                                              const int dilationA[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t computeType) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  if (!conv || arrayLength < 0 || (mode != CUDNN_CONVOLUTION && mode != CUDNN_CROSS_CORRELATION))
    return CUDNN_STATUS_BAD_PARAM;
  if (arrayLength > CUDNN_DIM_MAX || computeType != CUDNN_DATA_FLOAT) return CUDNN_STATUS_NOT_SUPPORTED;
  if (!all_at_least(padA, arrayLength, 0) || !all_at_least(filterStrideA, arrayLength, 1) ||
      !all_at_least(dilationA, arrayLength, 1))
    return CUDNN_STATUS_BAD_PARAM;
  conv->pad.assign(padA, padA + arrayLength);
  conv->stride.assign(filterStrideA, filterStrideA + arrayLength);
  conv->dilation.assign(dilationA, dilationA + arrayLength);
  conv->mode = mode;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t conv, int groupCount) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  if (!conv || groupCount < 1) return CUDNN_STATUS_BAD_PARAM;
  conv->groups = groupCount;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t conv, cudnnMathType_t mathType) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  if (!conv || mathType > CUDNN_FMA_MATH) return CUDNN_STATUS_BAD_PARAM;
  conv->math = mathType;
  return CUDNN_STATUS_SUCCESS;
}
