// The way back from a step of a plan to the node that it came from. A step's `owner` is the name of that
// node's function, in a copy whose address stands for the node's place in its schedule. Unlike a pointer to
// the node, that also holds for the other graphs that share the plan.
#pragma once

#include "exec/schedule.hpp"

namespace nbla::exec::plan {

// The name of the task's function. It lives as long as the process.
const char* owner_name(const Schedule& schedule, int task);

// Null unless `owner` came from `owner_name` for a schedule of this direction.
CgFunction* owning_node(const char* owner, const Schedule& schedule);

// Runs `body`, which makes or runs a plan of the schedule. An error in one of its steps becomes a NodeError.
void blaming_owners(const Schedule& schedule, FunctionRef<void()> body);

}  // namespace nbla::exec::plan
