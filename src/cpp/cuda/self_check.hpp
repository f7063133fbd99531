#pragma once

#include "cuda/gpu.hpp"

namespace nbla::cuda {

// Runs every kind of call to cuBLAS and cuDNN, and each thing in hardware.cuh, on small inputs. Raises if a
// result differs from the CPU's.
void check_against_cpu(Gpu& gpu);

}  // namespace nbla::cuda
