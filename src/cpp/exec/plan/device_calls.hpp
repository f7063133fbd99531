#pragma once

#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

// Gives the plan's device the stage's calls from `first` on, and before `end`, as one stretch. `held` and
// `memory` are a Run's. Gives the first call that is left, which is `first` unless the device is a
// CallRecorder.
size_t run_as_stretch(const std::shared_ptr<Plan>& plan, int stage, size_t first, size_t end,
                      std::vector<Storage>& held, std::vector<char*>& memory);

}  // namespace nbla::exec::plan
