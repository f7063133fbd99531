// Convolution and its two gradients, on dense channels-last images: (batch, depth, height, width, channels).
#pragma once

#include "kernels/dispatch.hpp"
#include "kernels/epilogue.hpp"
#include "kernels/window.hpp"

namespace nbla::kernels {

// Weights are dense, (out_channels, in_channels / groups, depth, height, width). No size is zero.
struct Conv {
  int64_t batch, groups;
  int64_t in_channels, out_channels;  // over all groups
  WindowAxis axes[window_rank];
};

enum class ConvPass { forward, data_gradient, weight_gradient };

// Weights as the user has them, or as `conv_pack` left them for the same pass.
struct ConvWeights {
  const float* data;
  bool packed = false;
};

// Bytes of workspace, aligned to 64, that a pass needs. It does not depend on the number of threads.
NBLA_KERNEL(conv_workspace, int64_t(const Conv& conv, ConvPass pass, bool packed));

// Weights that serve many calls are worth packing once.
NBLA_KERNEL(conv_packed_floats, int64_t(const Conv& conv, ConvPass pass));
// Tells apart the ways in which images of different sizes want the same weights packed.
NBLA_KERNEL(conv_packed_format, int64_t(const Conv& conv, ConvPass pass));
NBLA_KERNEL(conv_pack, void(const Conv& conv, ConvPass pass, const float* weights, float* packed));

// Each overwrites all of its result. The data gradient is also the forward pass of a deconvolution.
NBLA_KERNEL(conv_forward, void(const Conv& conv, const float* x, ConvWeights weights, float* y,
                               const Epilogue& epilogue, void* workspace));
NBLA_KERNEL(conv_data_gradient, void(const Conv& conv, const float* dy, ConvWeights weights, float* dx,
                                     const Epilogue& epilogue, void* workspace));
NBLA_KERNEL(conv_weight_gradient,
            void(const Conv& conv, const float* x, const float* dy, float* dw, void* workspace));

}  // namespace nbla::kernels
