#include "ops/level_blocks.hpp"

#include "core/thread_pool.hpp"
#include "ops/base/checks.hpp"

namespace nbla::ops {

struct DequantizeBlocks : Kernel<schema::DequantizeBlocks> {
  Types infer(const Values& in) const override {
    const Shape& bytes = in[0].shape();
    NBLA_REQUIRE(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8, got {}", bits);
    NBLA_REQUIRE(in[0].dtype() == DType::uint8 && bytes.ndim() == 3 && bytes.count() > 0,
                 "bytes must be uint8 of shape (columns, blocks, bytes of a block), got {} {}", in[0].dtype(),
                 bytes);
    check_shape("scales", in[1], bytes.slice(0, 2));
    check_shape("zeros", in[2], bytes.slice(0, 2));
    const int64_t most_depth = bytes[1] * describe_blocks(*this, bytes, false).block_size();
    NBLA_REQUIRE(depth > 0 && depth <= most_depth, "depth must be from 1 to {}, got {}", most_depth, depth);
    return {{{depth, bytes[0]}}};
  }

  void run(const Call& call) const override {
    constexpr int64_t band = 16;  // columns, which fill a cache line of the result
    const kernels::BlockShape shape = describe_blocks(*this, call.in[0].shape, call.has(2));
    const kernels::BlockWeights weights = block_weights(call);
    float* const y = call.out[0].data();
    parallel_for(ceil_div(shape.columns, band), 8 * band * depth, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * band; first < end * band; first += band) {
        for (int64_t k = 0; k < depth; ++k) {
          const int64_t block = k / shape.block_size(), bit = k * bits;
          for (int64_t j = first; j < std::min(first + band, shape.columns); ++j) {
            const uint8_t byte = weights.bytes[j * shape.blocks * shape.block_bytes + bit / 8];
            const float level = static_cast<float>(byte >> bit % 8 & ((1 << bits) - 1));
            const float zero =
                shape.has_zeros ? weights.zeros[j * shape.blocks + block] : shape.default_zero();
            y[k * shape.columns + j] = (level - zero) * weights.scales[j * shape.blocks + block];
          }
        }
      }
    });
  }
};
NBLA_DEFINE_OP(DequantizeBlocks)

}  // namespace nbla::ops
