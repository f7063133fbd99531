// Products with weights that stay packed for as long as a model runs. One packed form serves any number of
// rows, and takes 16 bits for each weight if that loses nothing. The results have float32's bits either way.
#pragma once

#include "kernels/gemm.hpp"

namespace nbla::kernels {

enum class WeightFormat { float32, bfloat16, float16 };

// The smallest that holds every element of b exactly, and that this instruction set widens quickly.
NBLA_KERNEL(least_weight_format, WeightFormat(const Gemm& product, const float* b));

// The packed form notes its own format. `product` must have no batch axes.
NBLA_KERNEL(packed_weight_floats, int64_t(const Gemm& product, WeightFormat format));
NBLA_KERNEL(pack_weight_matrix,
            void(const Gemm& product, const float* b, WeightFormat format, float* packed));
NBLA_KERNEL(gemm_by_weights, void(const Gemm& product, const float* a, const float* packed, float* c,
                                  const Epilogue& epilogue, void* workspace));

}  // namespace nbla::kernels
