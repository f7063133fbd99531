#pragma once

#include <optional>

#include "kernels/solver_loop.hpp"
#include "ops/base/op_info.hpp"

namespace nbla::solvers {

// What follows from a rule's arguments.
struct RuleTraits {
  int state_count;
  std::optional<double> fused_decay;  // if the rule decays the weights itself: the rate unless one is given
};

// One step of several parameters, none of whose arrays overlap.
struct Steps {
  std::span<const kernels::SolverArrays> arrays;
  std::span<const int64_t> numbers;  // each counts from 1
  double decay;
  double schedule;  // the learning rate over the one that the solver was made with
};

struct RuleMethods {
  RuleTraits (*traits)(const ops::Arguments& arguments);
  void (*step)(const ops::Arguments& arguments, const Steps& steps);
};

// An update rule at run time. The tables are generated from build_tools/schema/solvers.ops.
struct RuleInfo {
  const char* name;
  std::span<const ops::ArgumentInfo> arguments;
  std::span<const char* const> states;
  RuleMethods methods;
};

// Generated.
std::vector<const RuleInfo*> schema_rules();

}  // namespace nbla::solvers
