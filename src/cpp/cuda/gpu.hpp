// One GPU: a stream, its memory, and the handles of NVIDIA's libraries.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <mutex>

#include "core/memory_exchange.hpp"
#include "cuda/faults.hpp"
#include "exec/plan/call_recorder.hpp"
#include "ops/base/accelerator.hpp"
#include "ops/base/chain_storage.hpp"

struct CUctx_st;

namespace nbla::cuda {

using namespace ops;

class Blas;
class Compiler;
class Dnn;
class Graphs;
class MemoryCache;
class UploadBuffers;

// How a product may round its operands. Sums are float32 in any case.
enum class Precision {
  float32,
  tf32,
  float16,
  stored_float16,  // all its arrays are float16
  stored_bfloat16,
};

inline DType storage_of(Precision precision) {
  if (precision == Precision::stored_bfloat16) return bfloat16_bits;
  return precision == Precision::stored_float16 ? DType::float16 : DType::float32;
}

inline const char* name_of(Precision precision) {
  constexpr const char* names[] = {"float32", "TF32", "half precision", "float16 storage",
                                   "bfloat16 storage"};
  return names[static_cast<int>(precision)];
}

// What a product does to its result last. GELU is the approximation by tanh.
enum class ProductActivation { none, relu, gelu };

// Raises unless `status` is success. `doing` completes "failed while".
void check_status(cudaError_t status, const std::string& subject, const char* doing);

class Gpu final : public Accelerator, public exec::plan::CallRecorder, public core::MemoryExchange {
 public:
  // Makes the GPU this thread's device, and afterwards gives the thread back the one that it had. Every call
  // to CUDA and its libraries needs one.
  class Selection {
   public:
    explicit Selection(const Gpu& gpu);
    ~Selection();
    Selection(const Selection&) = delete;

   private:
    CUctx_st* previous_ = nullptr;
    bool has_changed_ = false;
  };

  static constexpr int arrival_counters = 1024;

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

  void run_stretch(const exec::plan::CallStretch& stretch, FunctionRef<void(size_t)> run_call) override;

  int number() const override { return number_; }
  intptr_t own_stream() const override { return reinterpret_cast<intptr_t>(stream_); }
  void make_wait(intptr_t waiting, intptr_t working) override;
  Storage borrow(void* memory, size_t bytes, std::function<void()> release) override;

  // While this thread records a graph, that graph's stream.
  cudaStream_t stream() const;
  void check(cudaError_t status, const char* doing) const {
    if (status != cudaSuccess) check_status(status, name(), doing);
  }

  static Precision precision_of(bool half);
  Blas& blas() { return *blas_; }
  Dnn& dnn() { return *dnn_; }
  Compiler& compiler() { return *compiler_; }
  Graphs& graphs() { return *graphs_; }
  MemoryCache& memory() { return *memory_; }
  int compute_capability() const { return compute_capability_; }  // 90 for 9.0

  // For hardware::is_last_to_arrive. Kernels run one after another, so all can use the same.
  uint32_t* arrivals() const { return arrivals_; }

  // Says in the log, and in `omissions`, that the GPU goes on without `what`.
  void do_without(const std::string& what, const std::string& reason);
  std::vector<std::string> omissions();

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
  int compute_capability_;
  CUctx_st* context_ = nullptr;
  cudaStream_t stream_;
  MemoryCache* memory_;
  UploadBuffers* uploads_;
  Graphs* graphs_;
  Compiler* compiler_;
  Blas* blas_;
  Dnn* dnn_;
  solvers::Engine& solver_engine_;
  uint32_t* arrivals_;

  std::mutex borrowing_mutex_;
  std::multimap<void*, std::function<void()>> borrowed_;  // with what releases each

  std::mutex omission_mutex_;
  std::vector<std::string> omissions_;

  std::mutex fault_mutex_;
  FaultRecord* fault_record_;
  std::vector<std::string> fault_messages_;
  bool can_fault_ = false;  // whether any kernel was given the record
};

}  // namespace nbla::cuda
