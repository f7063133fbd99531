// Finds the device that a context names. The GPU plugin is loaded when one is first asked for.
#pragma once

#include <vector>

#include "core/context.hpp"
#include "ops/base/accelerator.hpp"

namespace nbla::graph {

// Whether the context names a GPU that is there. Where there is none at all, this says why in the log, once,
// or raises if NBLA_REQUIRE_GPU is set. It starts no device.
bool uses_gpu(const Context& context);

// Null for the CPU, which also stands in where there is no GPU.
ops::Accelerator* device_for(const Context& context);

int gpu_count();
std::vector<ops::Accelerator*> started_devices();

// The lines of `nbla doctor`.
std::vector<std::string> gpu_report();

}  // namespace nbla::graph
