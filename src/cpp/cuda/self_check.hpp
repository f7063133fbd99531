#pragma once

#include "cuda/gpu.hpp"

namespace nbla::cuda {

// Runs every kind of call to cuBLAS, cuDNN and NVRTC, a graph, and each thing in hardware.cuh, on small
// inputs. Where a result differs from the CPU's, the GPU does without that kind of call. If it cannot, this
// raises.
void check_against_cpu(Gpu& gpu);

}  // namespace nbla::cuda
