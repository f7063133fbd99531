// Products and convolutions over one cache-sized tile of their data, on the calling thread.
#pragma once

#include "kernels/convolution.hpp"
#include "kernels/gemm.hpp"

namespace nbla::kernels {

// Memory that a later tile needs, and that a product fetches while it multiplies.
struct PrefetchList {
  static constexpr int capacity = 4;

  struct Entry {
    const char* start;
    int64_t bytes;
  };
  Entry entries[capacity] = {};
  int count = 0;
};

// From what `pack_weight_matrix` made, in any format, to what `gemm_pack` would have made. That is put in
// `room` if it has to be widened.
NBLA_KERNEL(float_panels_of, const float*(const Gemm& product, const float* packed, float* room));

// c = a b, with b from `gemm_pack` and the columns of a adjacent. A row's bits do not depend on the others.
NBLA_KERNEL(multiply_tile_rows, void(const Gemm& product, const float* a, const float* panels, float* c,
                                     const Epilogue& epilogue, const PrefetchList& upcoming));

// c = a b, or c += a b, for a tile of the depth. The columns of a are contiguous, and so are the rows of b.
NBLA_KERNEL(multiply_tile_depth, void(const Gemm& product, const float* a, const float* b, float* c,
                                      bool adds, const PrefetchList& upcoming));

// The algorithm that suits a whole convolution. All its tiles use that one, and so the same packed weights.
struct ConvChoice {
  ConvPass pass;
  const void* algorithm;
  const char* name;
  bool is_pointwise;
  bool sums_directly;  // so an output's bits do not depend on where its tile begins
};
NBLA_KERNEL(choose_conv_algorithm, ConvChoice(const Conv& conv, ConvPass pass));

// An estimate for one core. Infinite if the algorithm does not suit the tile.
NBLA_KERNEL(conv_tile_cycles, double(const ConvChoice& choice, const Conv& whole, const Conv& tile));
NBLA_KERNEL(conv_tile_workspace, int64_t(const ConvChoice& choice, const Conv& tile));

// The forward pass or the data gradient.
NBLA_KERNEL(convolve_tile, void(const ConvChoice& choice, const Conv& tile, const float* source,
                                const float* packed, float* target, const Epilogue& epilogue));
NBLA_KERNEL(weight_gradient_of_tile,
            void(const ConvChoice& choice, const Conv& tile, const float* x, const float* dy, float* dw));

}  // namespace nbla::kernels
