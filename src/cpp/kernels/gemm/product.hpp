#pragma once

#include "kernels/gemm.hpp"

namespace nbla::kernels::NBLA_ISA {

// `gemm` or `gemm_packed` for a kernel that notes its own algorithm.
void run_product(const Gemm& product, const float* a, const float* b, bool packed, float* c,
                 const Epilogue& epilogue, void* workspace);

}  // namespace nbla::kernels::NBLA_ISA
