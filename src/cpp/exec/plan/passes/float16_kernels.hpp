#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// Under type_config="half", a device's products, poolings and row kernels read float16 as it is stored. They
// write it too, where their result was going to be rounded anyway. Casts that are left over die.
void feed_kernels_float16(Program& program);

}  // namespace nbla::exec::plan
