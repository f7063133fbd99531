// A chain computes in float32, but its arrays may have 16 bits: float16, or bfloat16, whose bits are a
// uint16. It widens a tile as it gathers it and narrows it as it scatters it, so a conversion that joins a
// chain is no further pass over memory.
#pragma once

#include "ops/base/chain.hpp"

namespace nbla::ops {

constexpr DType bfloat16_bits = DType::uint16;

// A dozen tiles of this many floats fit in the first-level cache.
constexpr int64_t tile_floats = 512;

// Chains that only convert, from float32 to one of those dtypes and back.
OpPtr narrowing_chain(DType dtype);
OpPtr widening_chain(DType dtype);

// As the tile kernels, for an array of 16 bits whose tile starts at element `offset`.
void gather_widening(kernels::Tile size, const View& from, int64_t offset, kernels::TileStrides strides,
                     float* tile);
void scatter_narrowing(kernels::Tile size, const float* tile, const View& to, int64_t offset,
                       kernels::TileStrides strides);

}  // namespace nbla::ops
