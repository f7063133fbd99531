// Stands in for the plugin's file of this name.
#pragma once

#include <cuda_runtime_api.h>

namespace nbla::cuda {

// The bytes start as NaN, with a guard behind them.
void mark_in_use(void* block, size_t bytes, cudaStream_t stream);
// The guard is checked, and the bytes become NaN again.
void mark_unused(void* block, cudaStream_t stream);

}  // namespace nbla::cuda
