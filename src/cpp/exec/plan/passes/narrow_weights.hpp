// Rounded weights reach a program as steps that widen them to float32.
#pragma once

#include "core/precision.hpp"
#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// Puts such steps between the steady weights and the products that would gain by them.
void round_weights(Program& program, Precision precision);

// A pass. Products and lookups read the inputs of those steps, and multiply in integers where that pays.
void read_narrow_weights(Program& program);

}  // namespace nbla::exec::plan
