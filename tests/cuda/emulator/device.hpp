// The emulated devices. Their memory is out of the host's reach except while their queue runs, and the queue
// runs only when something waits for it.
//
// NBLA_EMULATOR_DEVICES (2), NBLA_EMULATOR_MEMORY (bytes of each) and NBLA_EMULATOR_DRIVER (as CUDA numbers
// its versions; 0 for none) describe the machine. controls.hpp has what tests can do to it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "controls.hpp"

namespace nbla::emulator {

using Work = std::function<void()>;

int64_t setting(const char* variable, int64_t otherwise);

// Ends the process, for a misuse that real hardware would answer with wrong results.
[[noreturn]] void crash(const char* reason);

// Notes the status for cudaGetLastError, and gives it.
cudaError_t failure(cudaError_t status);

// -1 in a thread that has no context.
int current_device();

// Whether the range lies within memory that is in use on the current device.
bool is_device_memory(const void* start, size_t bytes);

// The stream must be the current device's.
void enqueue(cudaStream_t stream, Work work);
// The same for a kernel, which is counted and can be captured. A call of a library counts as one.
void enqueue_kernel(cudaStream_t stream, Work work);
void run_queue();

}  // namespace nbla::emulator

struct CUstream_st {
  int device;
  std::optional<std::vector<nbla::emulator::Work>> captured = std::nullopt;  // while it is capturing
};

// Starts each function of the runtime.
#define NBLA_RUNTIME_CALL()                                    \
  if (const int status = nbla::emulator::enter_call(__func__)) \
  return nbla::emulator::failure(cudaError_t(status))
