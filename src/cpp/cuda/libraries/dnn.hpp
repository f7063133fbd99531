// Convolution and its two gradients, by cuDNN.
#pragma once

#include <set>

#include "cuda/gpu.hpp"
#include "kernels/convolution.hpp"

struct cudnnContext;

namespace nbla::cuda {

// One pass of one convolution, with its algorithms ranked. Images and weights are dense and channels-last.
class DnnConvolution {
 public:
  static constexpr uintptr_t alignment = 16;  // of every array

  virtual ~DnnConvolution() = default;

  // Memory that the first algorithm needs, aligned or not.
  virtual int64_t workspace_bytes() const = 0;
  // Writes the array that the pass makes. With `start_result`, which then writes it first, adds to it. False
  // if cuDNN has refused every algorithm.
  virtual bool run(void* x, void* weights, void* y, const FunctionRef<void()>* start_result,
                   void* workspace) const = 0;
};

class Dnn {
 public:
  explicit Dnn(Gpu& gpu);

  // Null if cuDNN cannot do it. The choice is made by its heuristics, never by timing, so runs agree.
  std::shared_ptr<const DnnConvolution> prepare(const kernels::Conv& conv, kernels::ConvPass pass,
                                                Precision precision);

  // From now on, `prepare` refuses this kind of call.
  void disable(kernels::ConvPass pass, Precision precision);

  // For the graph API. The handle has the present stream, and no other thread uses it meanwhile.
  void with_handle(FunctionRef<void(cudnnContext*)> use);

 private:
  class Convolution;

  void use_stream(cudaStream_t stream);

  Gpu& gpu_;
  cudnnContext* handle_;
  cudaStream_t stream_ = nullptr;
  std::mutex mutex_;
  std::set<std::pair<kernels::ConvPass, Precision>> disabled_;
  std::map<std::vector<int64_t>, std::shared_ptr<const DnnConvolution>> prepared_;
};

// The version and the file.
std::string describe_cudnn();

}  // namespace nbla::cuda
