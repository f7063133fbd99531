// What the planner shares with the op DequantizeBlocks.
#pragma once

#include "kernels/level_blocks.hpp"
#include "ops/base/op.hpp"
#include "schema/quantization.hpp"

namespace nbla::ops {

inline kernels::BlockShape describe_blocks(const schema::DequantizeBlocks& args, const Shape& bytes,
                                           bool has_zeros) {
  return {bytes[0], args.depth, bytes[1], bytes[2], args.bits, has_zeros};
}

// From a call that has the op's inputs.
inline kernels::BlockWeights block_weights(const Call& call) {
  return {call.in[0].data<uint8_t>(), call.in[1].data(), call.has(2) ? call.in[2].data() : nullptr};
}

}  // namespace nbla::ops
