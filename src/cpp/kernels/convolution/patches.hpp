#pragma once

#include "kernels/convolution/geometry.hpp"

namespace nbla::kernels::NBLA_ISA {

// Copies what each pixel reads of `inputs` channels to a row of (taps, inputs), and may overrun that row by
// up to a vector, with any values. `channels` is the distance between source pixels.
void gather_patches(const Phase& phase, Range pixels, const float* source, int64_t channels, int64_t inputs,
                    float* patches, int64_t patch_stride);

// About how many vector copies one patch takes.
int64_t patch_copies(const Mapping& mapping);

}  // namespace nbla::kernels::NBLA_ISA
