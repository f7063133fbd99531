// What a Solver message describes: an update rule, and its learning rate at each iteration.
#pragma once

#include <functional>

#include "solvers/solver.hpp"
#include "utils/files/messages.hpp"

namespace nbla::utils {

std::unique_ptr<Solver> make_solver(const proto::Solver& message);

using Schedule = std::function<double(int64_t iteration)>;
Schedule make_schedule(const proto::Solver& message, double first_rate);

StoredStates stored_states(const Solver& solver);
// Those of parameters that the solver does not have are left out.
void restore_states(Solver& solver, const StoredStates& states);

}  // namespace nbla::utils
