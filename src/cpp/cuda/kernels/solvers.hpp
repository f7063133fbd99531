#pragma once

#include "solvers/engine.hpp"

namespace nbla::cuda {

class Gpu;

// It lives as long as the process.
solvers::Engine& new_solver_engine(Gpu& gpu);

}  // namespace nbla::cuda
