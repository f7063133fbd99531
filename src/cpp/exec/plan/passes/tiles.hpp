#pragma once

#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

// Adjacent calls over large arrays become one that runs them tile by tile, where that saves time.
void fuse_tiles(Plan& plan);

// The ops that such a call runs; none for any other.
std::span<const OpPtr> tiled_ops(const Op& op);

}  // namespace nbla::exec::plan
