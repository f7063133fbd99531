// One GPU: a stream, a pool of memory, and the handles of NVIDIA's libraries.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <mutex>

#include "cuda/faults.hpp"
#include "ops/base/accelerator.hpp"

namespace nbla::cuda {

using namespace ops;

class Blas;
class Dnn;

// How a product may round its operands. Sums are float32 in any case.
enum class Precision { float32, tf32, float16 };

// Raises unless `status` is success. `doing` completes "failed while".
void check_status(cudaError_t status, const std::string& subject, const char* doing);

class Gpu final : public Accelerator {
 public:
  explicit Gpu(int number);

  std::string name() const override { return format("cuda:{}", number_); }
  std::string identity() const override { return identity_; }

  void* allocate(size_t bytes) override;
  void free(void* memory) noexcept override;
  void clear_memory_cache() override;
  MemoryUse memory_use() const override;

  void upload(const void* from, void* to, size_t bytes) override;
  void download(const void* from, void* to, size_t bytes) override;
  void copy(const View& from, const View& to) override;
  void fill(const View& to, double value) override;
  void synchronize() override;

  OpPtr kernel_for(const OpPtr& op, const Values& inputs, bool half) override;
  solvers::Engine& solver_engine() override { return solver_engine_; }
  std::string new_group_ticket() override;
  DeviceGroup& join_group(const std::string& ticket, int position, int size) override;

  // Makes this the calling thread's device.
  void select() const { check(cudaSetDevice(number_), "being selected"); }
  cudaStream_t stream() const {
    select();
    return stream_;
  }
  void check(cudaError_t status, const char* doing) const {
    if (status != cudaSuccess) check_status(status, name(), doing);
  }

  static Precision precision_of(bool half);
  Blas& blas() { return *blas_; }
  Dnn& dnn() { return *dnn_; }

  // `pattern` is as for NBLA_FAIL. The error will name the function that is running now.
  Fault fault(const char* pattern);

  // Memory that may be let go of as soon as the kernels that use it are queued.
  Tensor temporary(const Shape& shape, DType dtype = DType::float32) {
    return Tensor::empty(Layout::dense(shape), dtype, this);
  }
  Storage uploaded(const void* from, size_t bytes);

 private:
  void raise_fault();

  int number_;
  std::string identity_;
  size_t total_bytes_;
  cudaStream_t stream_;
  cudaMemPool_t pool_;
  std::atomic<cudaError_t> failure_of_free_ = cudaSuccess;
  Blas* blas_;
  Dnn* dnn_;
  solvers::Engine& solver_engine_;

  std::mutex fault_mutex_;
  FaultRecord* fault_record_;
  std::vector<std::string> fault_messages_;
  bool can_fault_ = false;  // whether any kernel was given the record
};

}  // namespace nbla::cuda
