// What the kernels that call NVIDIA's libraries do when their arrays do not suit, or a library refuses.
#pragma once

#include "cuda/gpu.hpp"

namespace nbla::cuda {

// Puts aligned copies in the place of inputs that cuDNN cannot read, and gives their memory. A slice of a
// batch can start anywhere.
std::vector<Tensor> align_inputs(Gpu& gpu, Call& call);

// Gives the call's outputs the results of `compute`, which emits ops on float32 copies of the inputs.
void run_in_float32(const Call& call, Target target, FunctionRef<Values(const Values&)> compute);

void run_on_host(Gpu& gpu, const OpPtr& op, const Call& call);

}  // namespace nbla::cuda
