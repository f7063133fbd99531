// The calls of the CUDA runtime that the plugin makes, as NVIDIA documents them.
#include <cuda.h>
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>

#include "core/platform.hpp"
#include "cuda/memory_marks.hpp"
#include "device.hpp"
#include "memory.hpp"

struct CUctx_st {
  int device;
};

struct CUevent_st {
  int64_t work_before = 0;
};

namespace nbla::emulator {
namespace {

// One queue serves all streams, which is one of the orders that they may run in.
struct Machine {
  std::recursive_mutex mutex;
  Memory memory;
  std::vector<Work> queue;
  int64_t work_done = 0;
  size_t bytes_to_free = 0;
  std::map<int, CUctx_st> contexts;
  std::map<int, size_t> bytes_used;
};

Machine& machine() {
  static Machine& one = *new Machine;
  return one;
}

thread_local CUcontext current_context = nullptr;
thread_local cudaError_t last_error = cudaSuccess;
bool is_forked = false;

int device_count() { return setting("NBLA_EMULATOR_DEVICES", 2); }
int driver_version() { return setting("NBLA_EMULATOR_DRIVER", CUDART_VERSION); }
uint64_t memory_size() { return setting("NBLA_EMULATOR_MEMORY", int64_t{16} << 30); }

// A real queue is finite too.
void push(Work work) {
  const std::lock_guard lock(machine().mutex);
  machine().queue.push_back(std::move(work));
  if (machine().queue.size() > 1 << 14 || machine().bytes_to_free > 1 << 28) run_queue();
}

bool is_default(cudaStream_t stream) { return stream == cudaStreamLegacy || stream == cudaStreamPerThread; }

void check_stream(cudaStream_t stream) {
  if (!stream || stream->device != current_device()) crash("the stream is not the current device's");
}

CUresult get_context(CUcontext* context) {
  *context = current_context;
  return is_forked ? CUDA_ERROR_NOT_INITIALIZED : CUDA_SUCCESS;
}

CUresult set_context(CUcontext context) {
  current_context = context;
  return CUDA_SUCCESS;
}

}  // namespace

cudaError_t failure(cudaError_t status) { return last_error = status; }

int64_t setting(const char* variable, int64_t otherwise) {
  const char* const value = std::getenv(variable);
  return value ? std::atoll(value) : otherwise;
}

void crash(const char* reason) {
  std::fprintf(stderr, "the emulated device stops: %s\n", reason);
  std::abort();
}

int current_device() { return current_context ? current_context->device : -1; }

bool is_device_memory(const void* start, size_t bytes) {
  const std::lock_guard lock(machine().mutex);
  const Memory::Allocation* const found = machine().memory.find(start);
  return found && found->device == current_device() &&
         static_cast<const char*>(start) + bytes <= found->start + found->bytes;
}

void enqueue(cudaStream_t stream, Work work) {
  check_stream(stream);
  if (stream->captured) crash("only kernels may be captured");
  push(std::move(work));
}

void enqueue_kernel(cudaStream_t stream, Work work) {
  check_stream(stream);
  if (stream->captured) return stream->captured->push_back(std::move(work));
  count("kernels");
  if (!is_dry()) push(std::move(work));
}

// The real plugin is compiled to flush subnormals.
void run_queue() {
  const std::lock_guard lock(machine().mutex);
  if (machine().queue.empty()) return;
  const core::FloatMode mode = core::float_mode();
  core::set_float_mode(core::with_subnormals_flushed(mode));
  machine().memory.set_open(true);
  for (const auto& work : machine().queue) work();
  machine().memory.set_open(false);
  core::set_float_mode(mode);
  machine().work_done += machine().queue.size();
  machine().queue.clear();
  machine().bytes_to_free = 0;
}

}  // namespace nbla::emulator

using namespace nbla::emulator;

void nbla::cuda::mark_in_use(void* block, size_t bytes, cudaStream_t) {
  const std::lock_guard lock(machine().mutex);
  Memory::Allocation* const found = machine().memory.find(block);
  if (!found || found->start != block || bytes > found->capacity) crash("there is no such block");
  found->bytes = bytes;
  found->is_guarded = !is_dry();
  if (found->is_guarded) push([allocation = *found] { Memory::prepare(allocation); });
}

void nbla::cuda::mark_unused(void* block, cudaStream_t) {
  const std::lock_guard lock(machine().mutex);
  Memory::Allocation& found = *machine().memory.find(block);
  machine().bytes_to_free += found.bytes;
  if (found.is_guarded) push([allocation = found] { Memory::retire(allocation); });
  found.bytes = 0;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorName(cudaError_t status) {
#define NBLA_NAME(name) \
  case name: return #name;
  switch (status) {
    NBLA_NAME(cudaErrorInvalidValue)
    NBLA_NAME(cudaErrorInvalidDevice)
    NBLA_NAME(cudaErrorInitializationError)
    NBLA_NAME(cudaErrorMemoryAllocation)
    NBLA_NAME(cudaErrorUnsupportedPtxVersion)
    default: return "cudaErrorUnknown";
  }
}

const char* cudaGetErrorString(cudaError_t) { return "the emulated device refuses"; }

cudaError_t cudaDriverGetVersion(int* version) {
  NBLA_RUNTIME_CALL();
  *version = driver_version();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  NBLA_RUNTIME_CALL();
  if (driver_version() / 1000 < CUDART_VERSION / 1000) return failure(cudaErrorInsufficientDriver);
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  *count = device_count();
  return *count ? cudaSuccess : failure(cudaErrorNoDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  NBLA_RUNTIME_CALL();
  if (device < 0 || device >= device_count()) return failure(cudaErrorInvalidDevice);
  *properties = {};
  std::strcpy(properties->name, "emulated device");
  properties->uuid.bytes[0] = static_cast<char>(device);
  properties->major = 8;
  properties->totalGlobalMem = memory_size();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  NBLA_RUNTIME_CALL();
  static const int count = device_count();
  if (is_forked) return failure(cudaErrorInitializationError);
  if (device < 0 || device >= count) return failure(cudaErrorInvalidDevice);
  const std::lock_guard lock(machine().mutex);
  current_context = &machine().contexts.try_emplace(device, CUctx_st{device}).first->second;
  return cudaSuccess;
}

// The plugin does not ask. Tests do, as another library in the process would.
cudaError_t cudaGetDevice(int* device) {
  *device = std::max(current_device(), 0);
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long, cudaDriverEntryPointQueryResult* found) {
  NBLA_RUNTIME_CALL();
  if (version > unsigned(driver_version())) return failure(cudaErrorInvalidValue);
  *function = std::string(name) == "cuCtxGetCurrent"   ? reinterpret_cast<void*>(get_context)
              : std::string(name) == "cuCtxSetCurrent" ? reinterpret_cast<void*>(set_context)
                                                       : nullptr;
  *found = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  NBLA_RUNTIME_CALL();
  *stream = new CUstream_st{current_device()};
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  NBLA_RUNTIME_CALL();
  if (stream->captured) return failure(cudaErrorStreamCaptureUnsupported);
  run_queue();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  NBLA_RUNTIME_CALL();
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  NBLA_RUNTIME_CALL();
  if (!is_default(stream)) check_stream(stream);
  const std::lock_guard lock(machine().mutex);
  event->work_before = machine().work_done + machine().queue.size();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  NBLA_RUNTIME_CALL();
  delete event;
  return cudaSuccess;
}

// All streams share one queue, so they are in order already.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t, unsigned) {
  NBLA_RUNTIME_CALL();
  if (!is_default(stream)) check_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  NBLA_RUNTIME_CALL();
  const std::lock_guard lock(machine().mutex);
  if (machine().work_done < event->work_before) run_queue();
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  NBLA_RUNTIME_CALL();
  *memory = std::malloc(bytes);
  return cudaSuccess;
}

// Like a fractional vGPU, the device has no pools of memory.
cudaError_t cudaMalloc(void** memory, size_t bytes) {
  NBLA_RUNTIME_CALL();
  static const uint64_t size = memory_size();
  if (current_device() < 0) crash("no device is selected");
  const std::lock_guard lock(machine().mutex);
  size_t& used = machine().bytes_used[current_device()];
  if (bytes > size - used) return failure(cudaErrorMemoryAllocation);
  used += bytes;
  *memory = machine().memory.take(bytes, current_device()).start;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  NBLA_RUNTIME_CALL();
  const std::lock_guard lock(machine().mutex);
  const Memory::Allocation* const found = machine().memory.find(memory);
  if (!found || found->start != memory) return failure(cudaErrorInvalidValue);
  run_queue();
  machine().bytes_used[found->device] -= found->capacity;
  machine().memory.give_back(*found);
  return cudaSuccess;
}

// Memory of the host is read and written only when the queue runs.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  NBLA_RUNTIME_CALL();
  const bool is_valid = (kind == cudaMemcpyHostToDevice && is_device_memory(to, bytes)) ||
                        (kind == cudaMemcpyDeviceToHost && is_device_memory(from, bytes));
  if (!is_valid) return failure(cudaErrorInvalidValue);
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}
