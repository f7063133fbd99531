#include "cuda/gpu.hpp"

#include "core/host.hpp"
#include "core/integers.hpp"
#include "cuda/hexadecimal.hpp"
#include "cuda/kernel.hpp"
#include "cuda/kernels/copy.hpp"
#include "cuda/kernels/solvers.hpp"
#include "cuda/libraries/blas.hpp"
#include "cuda/libraries/dnn.hpp"
#include "cuda/libraries/nccl.hpp"

namespace nbla::cuda {
namespace {

constexpr int64_t mebibyte = 1 << 20;

}  // namespace

void check_status(cudaError_t status, const std::string& subject, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would be blamed for it too
  const char* const remedy =
      status == cudaErrorNoKernelImageForDevice
          ? ". The plugin was not built for this GPU: install it again with CUDAARCHS=native"
      : status == cudaErrorInitializationError
          ? ". A process that was forked after a GPU was asked for cannot use it: start it with 'spawn'"
          : "";
  fail(status == cudaErrorMemoryAllocation ? Exception::Kind::memory : Exception::Kind::runtime,
       "{} failed while {}: {} ({}){}", subject, doing, cudaGetErrorString(status), cudaGetErrorName(status),
       remedy);
}

Gpu::Gpu(int number) : number_(number), solver_engine_(new_solver_engine(*this)) {
  cudaDeviceProp properties;
  check(cudaSetDevice(number), "starting");
  check(cudaGetDeviceProperties(&properties, number), "starting");
  total_bytes_ = properties.totalGlobalMem;
  identity_ = to_hexadecimal({properties.uuid.bytes, sizeof properties.uuid.bytes});
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making its stream");

  cudaMemPoolProps pool{};
  pool.allocType = cudaMemAllocationTypePinned;
  pool.location.type = cudaMemLocationTypeDevice;
  pool.location.id = number;
  check(cudaMemPoolCreate(&pool_, &pool), "making its pool of memory");
  uint64_t kept = UINT64_MAX;  // by default, each synchronisation would give back all that is free
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept), "making its pool of memory");

  const FaultRecord no_fault{};
  fault_record_ = static_cast<FaultRecord*>(allocate(sizeof no_fault));
  upload(&no_fault, fault_record_, sizeof no_fault);
  blas_ = new Blas(*this);
  dnn_ = new Dnn(*this);
}

void* Gpu::allocate(size_t bytes) {
  void* memory = nullptr;
  const auto ask = [&] { return cudaMallocFromPoolAsync(&memory, bytes, pool_, stream()); };
  cudaError_t status = ask();
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    clear_memory_cache();
    status = ask();
  }
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail(Exception::Kind::memory,
         "{} is out of memory: {} MiB were asked for, and this process holds {} MiB of its {}. Use a smaller "
         "batch, or nn.set_memory_budget.",
         name(), ceil_div(bytes, mebibyte), memory_use().live / mebibyte, total_bytes_ / mebibyte);
  }
  check(status, "allocating memory");
  return memory;
}

// A failure waits for the next synchronisation. At exit, the runtime may be gone already.
void Gpu::free(void* memory) noexcept {
  cudaError_t status = cudaSetDevice(number_);
  if (status == cudaSuccess) status = cudaFreeAsync(memory, stream_);
  if (status != cudaSuccess) failure_of_free_ = status;
}

void Gpu::clear_memory_cache() {
  check(cudaStreamSynchronize(stream()), "running its queued work");
  check(cudaMemPoolTrimTo(pool_, 0), "giving back memory");
}

MemoryUse Gpu::memory_use() const {
  const auto bytes = [&](cudaMemPoolAttr attribute) {
    uint64_t value = 0;
    check(cudaMemPoolGetAttribute(pool_, attribute, &value), "measuring its memory");
    return static_cast<int64_t>(value);
  };
  const int64_t live = bytes(cudaMemPoolAttrUsedMemCurrent);
  return {live, bytes(cudaMemPoolAttrReservedMemCurrent) - live, bytes(cudaMemPoolAttrUsedMemHigh)};
}

// Ordinary memory has been read when the call returns. Memory that another library has pinned has not.
void Gpu::upload(const void* from, void* to, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream()), "copying from the host");
  cudaPointerAttributes source;
  check(cudaPointerGetAttributes(&source, from), "copying from the host");
  if (source.type != cudaMemoryTypeUnregistered)
    check(cudaStreamSynchronize(stream()), "copying from the host");
}

Storage Gpu::uploaded(const void* from, size_t bytes) {
  Storage storage(bytes, this);
  if (bytes) upload(from, storage.memory(), bytes);
  return storage;
}

void Gpu::download(const void* from, void* to, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream()), "copying to the host");
  synchronize();
}

void Gpu::copy(const View& from, const View& to) { copy_on_device(*this, from, to); }

void Gpu::fill(const View& to, double value) { fill_on_device(*this, to, value); }

void Gpu::synchronize() {
  check(cudaStreamSynchronize(stream()), "running its queued work");
  check(failure_of_free_.exchange(cudaSuccess), "freeing memory");
  raise_fault();
}

Fault Gpu::fault(const char* pattern) {
  const char* const culprit = BlameScope::name();
  const std::string message = culprit ? core::format("{}: {}", culprit, pattern) : pattern;
  const std::lock_guard lock(fault_mutex_);
  can_fault_ = true;
  const int number = std::ranges::find(fault_messages_, message) - fault_messages_.begin();
  if (number == std::ssize(fault_messages_)) fault_messages_.push_back(message);
  return {fault_record_, number};
}

void Gpu::raise_fault() {
  const std::lock_guard lock(fault_mutex_);
  if (!can_fault_) return;
  FaultRecord record;
  check(cudaMemcpyAsync(&record, fault_record_, sizeof record, cudaMemcpyDeviceToHost, stream()),
        "looking for faults");
  check(cudaStreamSynchronize(stream()), "looking for faults");
  if (!record.is_taken) return;
  const FaultRecord no_fault{};
  upload(&no_fault, fault_record_, sizeof no_fault);
  const auto text = [&](int i) {
    const FaultRecord::Number& number = record.numbers[i];
    return number.is_real ? to_text(number.real) : to_text(number.whole);
  };
  NBLA_FAIL("{} (found on {}, after the call had returned)",
            fill_in(fault_messages_[record.message], {text(0), text(1), text(2)}), name());
}

Precision Gpu::precision_of(bool half) {
  static const bool tf32 = is_switched_on("NBLA_CUDA_TF32");
  return half ? Precision::float16 : tf32 ? Precision::tf32 : Precision::float32;
}

OpPtr Gpu::kernel_for(const OpPtr& op, const Values& inputs, bool half) {
  return find_kernel({*this, op, inputs, precision_of(half)});
}

std::string Gpu::new_group_ticket() { return new_nccl_ticket(); }

DeviceGroup& Gpu::join_group(const std::string& ticket, int position, int size) {
  return join_nccl_group(*this, ticket, position, size);
}

}  // namespace nbla::cuda
