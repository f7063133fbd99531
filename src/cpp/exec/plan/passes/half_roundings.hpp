// Under type_config="half", each function casts its result to float16, and the next casts it back. A device's
// fused kernels leave out those roundings between the functions that they join.
#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

bool narrows_to_half(const Program& program, const Step& step);
bool widens_from_half(const Program& program, const Step& step);

// The program as it would be without those roundings, for finding patterns in. Values keep their numbers.
Program without_half_roundings(Program program);

// Whether it is a sum or an activation that a device's product may take over.
bool may_be_epilogue(const Step& step);

// Leaves out the roundings between a device's product and such steps.
void skip_half_roundings(Program& program);

}  // namespace nbla::exec::plan
