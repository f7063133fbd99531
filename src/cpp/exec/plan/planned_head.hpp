// A forward pass with a function whose shape depends on values has no plan, but the nodes before that can.
#pragma once

#include "exec/plan/planner.hpp"

namespace nbla::exec::plan {

// Runs those nodes by a plan and interprets the rest. Empty if the pass has no such function, saves values
// for a gradient, or is not due for a plan.
Pass plan_head(const Variables& roots, Clearing clearing, const Schedule& whole);

}  // namespace nbla::exec::plan
