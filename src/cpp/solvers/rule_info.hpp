#pragma once

#include "kernels/solver_loop.hpp"
#include "ops/base/op_info.hpp"

namespace nbla::solvers {

// An update rule at run time. The tables are generated from build_tools/schema/solvers.ops.
struct RuleInfo {
  const char* name;
  std::span<const ops::ArgumentInfo> arguments;
  std::span<const char* const> states;
  // Takes step number `t`, which counts from 1.
  void (*step)(const ops::Arguments& arguments, int64_t t, const kernels::SolverArrays& arrays);
};

// Generated.
std::vector<const RuleInfo*> schema_rules();

}  // namespace nbla::solvers
