// The emulated devices. Their memory is out of the host's reach except while their queue runs, and the queue
// runs only when something waits for it.
//
// NBLA_EMULATOR_DEVICES (2), NBLA_EMULATOR_MEMORY (bytes of each) and NBLA_EMULATOR_DRIVER (as CUDA numbers
// its versions; 0 for none) describe the machine.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

namespace nbla::emulator {

int64_t setting(const char* variable, int64_t otherwise);

// Ends the process, for a misuse that real hardware would answer with wrong results.
[[noreturn]] void crash(const char* reason);

int current_device();

// Whether the range lies within one allocation of the current device.
bool is_device_memory(const void* start, size_t bytes);

// The stream must be the current device's.
void enqueue(cudaStream_t stream, std::function<void()> work);
void run_queue();

}  // namespace nbla::emulator
