// Matrix products whose operands are rounded to bfloat16 as they are packed. The sums are float32.
#pragma once

#include "kernels/gemm.hpp"

namespace nbla::kernels {

// Whether this instruction set, on this processor, makes them faster than `gemm`. Elsewhere they are slower.
NBLA_KERNEL(bfloat16_gemm_is_fast, bool());

// `product` has no batch axes and no size of zero. One stride of a, and one of b, is 1.
NBLA_KERNEL(bfloat16_gemm_workspace, int64_t(const Gemm& product));
NBLA_KERNEL(bfloat16_packed_floats, int64_t(const Gemm& product));
// The packed form serves any number of rows.
NBLA_KERNEL(bfloat16_pack, void(const Gemm& product, const float* b, float* packed));
NBLA_KERNEL(bfloat16_gemm, void(const Gemm& product, const float* a, const float* b, bool is_packed, float* c,
                                const Epilogue& epilogue, void* workspace));

}  // namespace nbla::kernels
