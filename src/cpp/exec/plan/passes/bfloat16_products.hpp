#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// Matrix products and pointwise convolutions round both operands to bfloat16, on processors where that is
// faster. It applies to weights that are rounded already, and to training under the precision "bfloat16".
void multiply_in_bfloat16(Program& program);

// Whether this product has the form and the sizes for that.
bool bfloat16_dot_pays(const Program& program, const Step& step);

}  // namespace nbla::exec::plan
