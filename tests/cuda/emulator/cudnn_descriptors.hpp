// What lies behind cuDNN's opaque pointers.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "products.hpp"

// None for a type that is not emulated.
std::optional<nbla::emulator::FloatFormat> floats_of(cudnnDataType_t type);

struct cudnnContext {
  int device = 0;
  cudaStream_t stream = nullptr;
};

// The dimensions are (N, C, [D,] H, W) whatever the strides. There are none until they are set.
struct cudnnTensorStruct {
  std::vector<int64_t> sizes, strides;
  nbla::emulator::FloatFormat floats = nbla::emulator::FloatFormat::float32;

  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t extent() const;
  bool is_packed(cudnnTensorFormat_t format) const;
};

// The dimensions are (K, C / groups, [T,] R, S) whatever the format. NHWC stores them as KRSC.
struct cudnnFilterStruct {
  std::vector<int64_t> sizes;
  cudnnTensorFormat_t format = CUDNN_TENSOR_NCHW;
  nbla::emulator::FloatFormat floats = nbla::emulator::FloatFormat::float32;

  cudnnTensorStruct as_tensor() const;
};

struct cudnnConvolutionStruct {
  std::vector<int64_t> pad, stride, dilation;
  cudnnConvolutionMode_t mode = CUDNN_CONVOLUTION;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
  int64_t groups = 1;
};
