// The calls of the CUDA runtime that the plugin makes, as NVIDIA documents them.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>

#include "core/platform.hpp"
#include "device.hpp"
#include "memory.hpp"

struct CUstream_st {
  int device;
};

struct CUmemPoolHandle_st {
  uint64_t used = 0, reserved = 0, peak = 0;
};

namespace nbla::emulator {
namespace {

// One queue serves all streams, which is one of the orders that they may run in.
struct Machine {
  std::recursive_mutex mutex;
  Memory memory;
  std::vector<std::function<void()>> queue;
  size_t bytes_to_free = 0;
  std::map<int, CUmemPoolHandle_st> pools;
};

Machine& machine() {
  static Machine& one = *new Machine;
  return one;
}

thread_local int selected_device = 0;
thread_local cudaError_t last_error = cudaSuccess;
bool is_forked = false;

cudaError_t failure(cudaError_t status) { return last_error = status; }

int device_count() { return setting("NBLA_EMULATOR_DEVICES", 2); }
int driver_version() { return setting("NBLA_EMULATOR_DRIVER", CUDART_VERSION); }
uint64_t memory_size() { return setting("NBLA_EMULATOR_MEMORY", int64_t{16} << 30); }

}  // namespace

int64_t setting(const char* variable, int64_t otherwise) {
  const char* const value = std::getenv(variable);
  return value ? std::atoll(value) : otherwise;
}

void crash(const char* reason) {
  std::fprintf(stderr, "the emulated device stops: %s\n", reason);
  std::abort();
}

int current_device() { return selected_device; }

bool is_device_memory(const void* start, size_t bytes) {
  const std::lock_guard lock(machine().mutex);
  const Memory::Allocation* const found = machine().memory.find(start);
  return found && found->device == selected_device &&
         static_cast<const char*>(start) + bytes <= found->start + found->bytes;
}

// A real queue is finite too.
void enqueue(cudaStream_t stream, std::function<void()> work) {
  if (!stream || stream->device != selected_device) crash("the stream is not the current device's");
  const std::lock_guard lock(machine().mutex);
  machine().queue.push_back(std::move(work));
  if (machine().queue.size() > 1 << 14 || machine().bytes_to_free > 1 << 28) run_queue();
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
  machine().queue.clear();
  machine().bytes_to_free = 0;
}

}  // namespace nbla::emulator

using namespace nbla::emulator;

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorName(cudaError_t status) {
#define NBLA_NAME(name) \
  case name: return #name;
  switch (status) {
    NBLA_NAME(cudaErrorInvalidValue)
    NBLA_NAME(cudaErrorInvalidDevice)
    NBLA_NAME(cudaErrorInitializationError)
    NBLA_NAME(cudaErrorMemoryAllocation)
    default: return "cudaErrorUnknown";
  }
}

const char* cudaGetErrorString(cudaError_t) { return "the emulated device refuses"; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = driver_version();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (driver_version() / 1000 < CUDART_VERSION / 1000) return failure(cudaErrorInsufficientDriver);
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  *count = device_count();
  return *count ? cudaSuccess : failure(cudaErrorNoDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (device < 0 || device >= device_count()) return failure(cudaErrorInvalidDevice);
  *properties = {};
  std::strcpy(properties->name, "emulated device");
  properties->uuid.bytes[0] = static_cast<char>(device);
  properties->major = 8;
  properties->totalGlobalMem = memory_size();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  static const int count = device_count();
  if (is_forked) return failure(cudaErrorInitializationError);
  if (device < 0 || device >= count) return failure(cudaErrorInvalidDevice);
  selected_device = device;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = new CUstream_st{selected_device};
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  run_queue();
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (properties->allocType != cudaMemAllocationTypePinned ||
      properties->location.type != cudaMemLocationTypeDevice)
    return failure(cudaErrorInvalidValue);
  const std::lock_guard lock(machine().mutex);
  *pool = &machine().pools[properties->location.id];
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr attribute, void*) {
  return attribute == cudaMemPoolAttrReleaseThreshold ? cudaSuccess : failure(cudaErrorInvalidValue);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  const std::lock_guard lock(machine().mutex);
  uint64_t& bytes = *static_cast<uint64_t*>(value);
  switch (attribute) {
    case cudaMemPoolAttrUsedMemCurrent: bytes = pool->used; break;
    case cudaMemPoolAttrUsedMemHigh: bytes = pool->peak; break;
    case cudaMemPoolAttrReservedMemCurrent: bytes = pool->reserved; break;
    default: return failure(cudaErrorInvalidValue);
  }
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t kept) {
  const std::lock_guard lock(machine().mutex);
  pool->reserved = std::max(pool->used, std::min<uint64_t>(pool->reserved, kept));
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  static const uint64_t size = memory_size();
  const std::lock_guard lock(machine().mutex);
  if (bytes > size - pool->used) return failure(cudaErrorMemoryAllocation);
  pool->used += bytes;
  pool->peak = std::max(pool->peak, pool->used);
  pool->reserved = std::max(pool->reserved, pool->used);
  const Memory::Allocation allocation = machine().memory.take(bytes, stream->device);
  enqueue(stream, [=] { Memory::prepare(allocation); });
  *memory = allocation.start;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const std::lock_guard lock(machine().mutex);
  const Memory::Allocation* const found = machine().memory.find(memory);
  if (!found || found->start != memory) return failure(cudaErrorInvalidValue);
  const Memory::Allocation allocation = *found;
  machine().memory.forget(allocation);
  machine().pools[allocation.device].used -= allocation.bytes;
  machine().bytes_to_free += allocation.bytes;
  enqueue(stream, [=] { machine().memory.give_back(allocation); });
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  attributes->type = is_device_memory(pointer, 1) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

// Memory of the host is read at once, but written only when the queue runs.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyHostToDevice && is_device_memory(to, bytes)) {
    enqueue(stream, [to, staged = std::string(static_cast<const char*>(from), bytes)] {
      std::memcpy(to, staged.data(), staged.size());
    });
  } else if (kind == cudaMemcpyDeviceToHost && is_device_memory(from, bytes)) {
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  } else {
    return failure(cudaErrorInvalidValue);
  }
  return cudaSuccess;
}
