#pragma once

#include <array>

#include "cuda/kernel.hpp"

namespace nbla::cuda {

// Puts copies in the place of a MatMul's operands that cuBLAS cannot read, and gives their memory.
std::array<Tensor, 2> make_readable_by_blas(Gpu& gpu, Call& call);

// For an exec::plan::FinishedProduct. Null unless one kernel can do it all.
OpPtr make_finished_product(const Request& request);

}  // namespace nbla::cuda
