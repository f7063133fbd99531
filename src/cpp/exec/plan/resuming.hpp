// A plan's last bits can differ from the interpreter's, and which of the two runs a graph follows from the
// graphs that came before. A checkpoint holds that history, so that a resumed run chooses as the run that
// saved it does. A model's history is kept under its `last_parameter`.
//
// A program that runs each graph once goes on with the counts of `RebuiltGraphs`. One that reuses graphs
// builds them again when it resumes, and those cannot be told from new ones. So from a checkpoint on, both
// runs plan every training pass of that model at its first call.
#pragma once

#include "exec/schedule.hpp"

namespace nbla::exec::plan {

// Notes the first call of a pass, and says whether it is to be planned at once.
bool note_first_call(const Schedule& schedule, Clearing clearing);

// Notes the second call. True if it must count as a first one, since it would be one in a resumed run.
bool note_second_call(const Schedule& schedule, Moment first_call);

// Starts to follow the rule above. Empty for a parameter under which no history is kept.
std::vector<uint64_t> save_history(const VariablePtr& parameter);
void restore_history(const VariablePtr& parameter, const std::vector<uint64_t>& numbers);

}  // namespace nbla::exec::plan
