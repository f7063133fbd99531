// Products of float32 activations and weights of 2, 4 or 8 bits, which have a scale and a zero point for each
// block along the sum. The weights stay narrow, and are widened a few at a time into the first cache.
#pragma once

#include "kernels/dispatch.hpp"
#include "kernels/epilogue.hpp"

namespace nbla::kernels {

struct BlockShape {
  NBLA_INLINE int64_t block_size() const { return block_bytes * 8 / bits; }
  NBLA_INLINE float default_zero() const { return static_cast<float>(1 << (bits - 1)); }

  int64_t columns, depth;
  int64_t blocks, block_bytes;  // of a column
  int64_t bits;
  bool has_zeros;
};

// As the op DequantizeBlocks takes them.
struct BlockWeights {
  const uint8_t* bytes;
  const float *scales, *zeros;
};

// These need blocks of whole words, of four bytes each.
NBLA_KERNEL(block_packed_floats, int64_t(const BlockShape& shape));
NBLA_KERNEL(pack_blocks, void(const BlockShape& shape, const BlockWeights& weights, float* packed));
// a and c are dense.
NBLA_KERNEL(block_gemm, void(const BlockShape& shape, int64_t rows, const float* a, const float* packed,
                             float* c, const Epilogue& epilogue));

}  // namespace nbla::kernels
