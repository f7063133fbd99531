#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// The batch statistics of a product's result become one kernel, which can gather them tile by tile.
void recognize_moments(Program& program);

// That kernel reads a dense matrix with a column for each channel, and gives the means and the variances.
bool is_channel_moments(const Op& op);

}  // namespace nbla::exec::plan
