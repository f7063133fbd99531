// The part of the pass `levels` for models that quantise only their weights, in blocks.
#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// Matrix products read the input bytes of DequantizeBlocks, which are never widened as a whole.
void multiply_blocks(Program& program);

}  // namespace nbla::exec::plan
