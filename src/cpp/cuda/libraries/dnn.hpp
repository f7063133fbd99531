// Convolution and its two gradients, by cuDNN.
#pragma once

#include "cuda/gpu.hpp"
#include "kernels/convolution.hpp"

struct cudnnContext;

namespace nbla::cuda {

// One pass of one convolution, with its algorithm chosen. Images and weights are dense and channels-last.
class DnnConvolution {
 public:
  static constexpr uintptr_t alignment = 16;  // of every array

  virtual ~DnnConvolution() = default;

  virtual int64_t workspace_bytes() const = 0;
  // Writes the array that the pass makes, or with `add` adds to it.
  virtual void run(float* x, float* weights, float* y, bool add, void* workspace) const = 0;
};

class Dnn {
 public:
  explicit Dnn(Gpu& gpu);

  // Null if cuDNN cannot do it. The choice is made by its heuristics, never by timing, so runs agree.
  std::shared_ptr<const DnnConvolution> prepare(const kernels::Conv& conv, kernels::ConvPass pass,
                                                Precision precision);

 private:
  class Convolution;

  Gpu& gpu_;
  cudnnContext* handle_;
  std::mutex mutex_;
  std::map<std::vector<int64_t>, std::shared_ptr<const DnnConvolution>> prepared_;
};

// The version and the file.
std::string describe_cudnn();

}  // namespace nbla::cuda
