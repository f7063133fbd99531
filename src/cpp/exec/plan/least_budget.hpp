// Refusing a plan that exceeds the memory budget, with the least budget that would do.
#pragma once

#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

// A step may take several plans: its passes together or apart, and with weights that are packed or not. The
// error names a budget that is enough for all of them. A null plan passes.
void check_forward_budget(const Plan* plan, const Variables& roots, Clearing clearing,
                          const Schedule& forward);

void check_backward_budget(const Plan* plan);

}  // namespace nbla::exec::plan
