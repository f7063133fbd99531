// Passes that keep values in 16 bits between kernel calls. Their conversions are chains, so they run before
// `fuse_chains`.
#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// Smaller values stay in the caches, and keeping them costs little.
constexpr int64_t least_rounded_elements = 1 << 15;

// The backward pass reads bfloat16 copies of what the forward pass saves. The forward pass itself rounds
// nothing.
void save_in_bfloat16(Program& program);
// The precision "bfloat16" alone permits that pass.
constexpr const char* bfloat16_pass = "saved_bfloat16";

// The casts of type_config="half", and those around a device's products in bfloat16, join the chains that
// write and read the values.
void fuse_half_casts(Program& program);

// Of each value: whether it is a large result of the forward pass that the backward pass reads, and only in
// ways that a rounding does little harm to.
std::vector<bool> roundable_saved_values(const Program& program);

}  // namespace nbla::exec::plan
