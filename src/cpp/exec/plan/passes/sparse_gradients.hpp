#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// The gradient of a table in which few rows were looked up becomes those rows alone.
void keep_gradients_sparse(Program& program);

// Whether the op's result is the memory of some `core::SparseRows`.
bool makes_sparse_rows(const Op& op);

}  // namespace nbla::exec::plan
