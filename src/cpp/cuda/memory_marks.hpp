// Says when a cached block is in use. A GPU needs no telling. The emulated device has a file in this one's
// place, and checks the accesses.
#pragma once

#include <cuda_runtime_api.h>

namespace nbla::cuda {

inline void mark_in_use(void* /*block*/, size_t /*bytes*/, cudaStream_t) {}
inline void mark_unused(void* /*block*/, cudaStream_t) {}

}  // namespace nbla::cuda
