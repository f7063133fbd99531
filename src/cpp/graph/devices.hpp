// Finds the device that a context names.
#pragma once

#include "core/context.hpp"
#include "ops/base/accelerator.hpp"

namespace nbla::graph {

// Null for the CPU, which also stands in where there is no GPU.
ops::Accelerator* device_for(const Context& context);

}  // namespace nbla::graph
