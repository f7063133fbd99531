#pragma once

#include <optional>

#include "kernels/solver_loop.hpp"
#include "ops/base/op_info.hpp"

namespace nbla::solvers {

struct PendingGradient;

// What follows from a rule's arguments.
struct RuleTraits {
  int state_count;
  std::optional<double> fused_decay;  // if the rule decays the weights itself: the rate unless one is given
  bool takes_norms = false;           // so it needs the whole gradient before it updates any element
};

// One step of several parameters, none of whose arrays overlap.
struct Steps {
  std::span<const kernels::SolverArrays> arrays;
  std::span<const int64_t> numbers;  // each counts from 1
  double decay;
  double schedule;                 // the learning rate over the one that the solver was made with
  const PendingGradient* pending;  // for each; empty ones on a device, and for a rule that takes norms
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
