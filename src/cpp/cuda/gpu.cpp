#include "cuda/gpu.hpp"

#include <cuda.h>

#include "core/host.hpp"
#include "core/integers.hpp"
#include "cuda/compiler.hpp"
#include "cuda/graphs.hpp"
#include "cuda/hexadecimal.hpp"
#include "cuda/kernel.hpp"
#include "cuda/kernels/copy.hpp"
#include "cuda/kernels/solvers.hpp"
#include "cuda/libraries/blas.hpp"
#include "cuda/libraries/dnn.hpp"
#include "cuda/libraries/nccl.hpp"
#include "cuda/memory_cache.hpp"
#include "cuda/upload_buffers.hpp"

namespace nbla::cuda {
namespace {

constexpr int64_t mebibyte = 1 << 20;

// A Storage gets its memory from `allocate`. While `borrow` makes one, this is what that gives.
thread_local void* memory_to_borrow = nullptr;

const char* remedy_for(cudaError_t status) {
  switch (status) {
    case cudaErrorNoKernelImageForDevice:
      return ". The plugin was not built for this GPU: install it again with CUDAARCHS=native";
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      return ". The plugin has only PTX for this GPU, which the driver cannot compile if nvcc was newer than "
             "it: update the driver, or install the plugin again with CUDAARCHS=native";
    case cudaErrorInitializationError:
      return ". A process that was forked after a GPU was asked for cannot use it: start it with 'spawn'";
    default: return "";
  }
}

// The runtime can only put a device back by cudaSetDevice, which would make a context on GPU 0, of hundreds
// of megabytes, for a thread that had none. The driver can put back just what there was.
struct ContextCalls {
  template <class Function>
  static Function find(const char* name) {
    void* function = nullptr;
    cudaDriverEntryPointQueryResult found;
    check_status(cudaGetDriverEntryPointByVersion(name, &function, CUDART_VERSION / 1000 * 1000,
                                                  cudaEnableDefault, &found),
                 "CUDA", "looking into the driver");
    NBLA_REQUIRE(function, "the NVIDIA driver has no function {}", name);
    return reinterpret_cast<Function>(function);
  }

  CUcontext current() const {
    CUcontext context = nullptr;
    return get(&context) == CUDA_SUCCESS ? context : nullptr;
  }

  decltype(&cuCtxGetCurrent) get = find<decltype(get)>("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) set = find<decltype(set)>("cuCtxSetCurrent");
};

const ContextCalls& contexts() {
  static const ContextCalls calls;
  return calls;
}

}  // namespace

void check_status(cudaError_t status, const std::string& subject, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would be blamed for it too
  fail(status == cudaErrorMemoryAllocation ? Exception::Kind::memory : Exception::Kind::runtime,
       "{} failed while {}: {} ({}){}", subject, doing, cudaGetErrorString(status), cudaGetErrorName(status),
       remedy_for(status));
}

Gpu::Selection::Selection(const Gpu& gpu) : previous_(contexts().current()) {
  if (previous_ && previous_ == gpu.context_) return;
  gpu.check(cudaSetDevice(gpu.number_), "being selected");
  has_changed_ = true;
}

Gpu::Selection::~Selection() {
  if (has_changed_) contexts().set(previous_);
}

Gpu::Gpu(int number) : number_(number), solver_engine_(new_solver_engine(*this)) {
  const Selection selection(*this);
  context_ = contexts().current();
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, number), "starting");
  total_bytes_ = properties.totalGlobalMem;
  compute_capability_ = 10 * properties.major + properties.minor;
  identity_ = to_hexadecimal({properties.uuid.bytes, sizeof properties.uuid.bytes});
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making its stream");
  memory_ = new MemoryCache(*this, stream_);
  uploads_ = new UploadBuffers(*this);
  graphs_ = new Graphs(*this);
  compiler_ = new Compiler(*this);

  const auto zeros = [&](size_t bytes) {
    void* const memory = allocate(bytes);
    upload(std::string(bytes, 0).data(), memory, bytes);
    return memory;
  };
  fault_record_ = static_cast<FaultRecord*>(zeros(sizeof(FaultRecord)));
  arrivals_ = static_cast<uint32_t*>(zeros(arrival_counters * sizeof(uint32_t)));
  blas_ = new Blas(*this);
  dnn_ = new Dnn(*this);
}

cudaStream_t Gpu::stream() const { return Graphs::recording_stream() ? Graphs::recording_stream() : stream_; }

void* Gpu::allocate(size_t bytes) {
  if (memory_to_borrow) return std::exchange(memory_to_borrow, nullptr);
  Graphs::refuse_to_record();
  if (void* const memory = memory_->take(bytes)) return memory;
  fail(Exception::Kind::memory,
       "{} is out of memory: {} MiB were asked for, and this process holds {} MiB of its {}. Use a smaller "
       "batch, or nn.set_memory_budget.",
       name(), ceil_div(bytes, mebibyte), memory_use().live / mebibyte, total_bytes_ / mebibyte);
}

// Borrowed memory may be a block that this GPU has lent out. Its lender then holds the block until the
// release.
void Gpu::free(void* memory) noexcept {
  std::unique_lock lock(borrowing_mutex_);
  const auto loan = borrowed_.extract(memory);
  lock.unlock();
  if (!loan) return memory_->put_back(memory);
  try {
    const Selection selection(*this);
    check(cudaStreamSynchronize(stream_), "running its queued work");
  } catch (const Exception&) {
    // The GPU has stopped, so it reads nothing more. Its next call will say so.
  }
  loan.mapped()();
}

Storage Gpu::borrow(void* memory, size_t bytes, std::function<void()> release) {
  memory_to_borrow = memory;
  Storage storage(bytes, this);
  storage.expose_for_good(true);
  const std::lock_guard lock(borrowing_mutex_);
  borrowed_.emplace(memory, std::move(release));
  return storage;
}

// The event lives on until the wait is over.
void Gpu::make_wait(intptr_t waiting, intptr_t working) {
  if (waiting == working) return;
  const char* const doing = "making one stream wait for another";
  const Selection selection(*this);
  cudaEvent_t event;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), doing);
  const std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)> owner(event, cudaEventDestroy);
  check(cudaEventRecord(event, reinterpret_cast<cudaStream_t>(working)), doing);
  check(cudaStreamWaitEvent(reinterpret_cast<cudaStream_t>(waiting), event, 0), doing);
}

void Gpu::clear_memory_cache() { memory_->release(); }

MemoryUse Gpu::memory_use() const { return memory_->use(); }

void Gpu::upload(const void* from, void* to, size_t bytes) {
  Graphs::refuse_to_record();
  uploads_->upload(from, to, bytes);
}

Storage Gpu::uploaded(const void* from, size_t bytes) {
  Storage storage(bytes, this);
  if (bytes) upload(from, storage.memory(), bytes);
  return storage;
}

void Gpu::download(const void* from, void* to, size_t bytes) {
  Graphs::refuse_to_record();
  const Selection selection(*this);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream()), "copying to the host");
  synchronize();
}

void Gpu::copy(const View& from, const View& to) { copy_on_device(*this, from, to); }

void Gpu::fill(const View& to, double value) { fill_on_device(*this, to, value); }

void Gpu::synchronize() {
  Graphs::refuse_to_record();
  const Selection selection(*this);
  check(cudaStreamSynchronize(stream()), "running its queued work");
  raise_fault();
}

void Gpu::run_stretch(const exec::plan::CallStretch& stretch, FunctionRef<void(size_t)> run_call) {
  graphs_->run(stretch, run_call);
}

void Gpu::do_without(const std::string& what, const std::string& reason) {
  const std::string message = core::format("{} does without {}: {}", name(), what, reason);
  {
    const std::lock_guard lock(omission_mutex_);
    omissions_.push_back(message);
  }
  log_warning(message);
}

std::vector<std::string> Gpu::omissions() {
  const std::lock_guard lock(omission_mutex_);
  return omissions_;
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
