// The passes for models that are quantised already.
#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// Products of quantised activations and bytes run in integers, and what is rounded next stays bytes. Lookups
// in tables of bytes widen only the rows that they take.
void multiply_levels(Program& program);

// Whether any step converts bytes.
bool reads_bytes(const Program& program);
// Whether a step widens or scales a whole array of bytes.
bool dequantizes_array(const Program& program, const Uses& uses, const Step& step);

}  // namespace nbla::exec::plan
