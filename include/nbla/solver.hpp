// Solver, and a create_NAMESolver(ctx, ...) for each solver of nbla.solvers, with the same arguments.
#pragma once

#include "api/generated_solvers.hpp"
#include "nbla/common.hpp"
