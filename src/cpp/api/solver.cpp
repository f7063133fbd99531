#include "solvers/solver.hpp"

#include "core/error.hpp"

namespace nbla {

void Solver::set_parameters(const Named<VariablePtr>& parameters, bool reset, bool retain_state) {
  for (const auto& [name, variable] : parameters)
    NBLA_REQUIRE(variable, "set_parameters: '{}' must be a variable, got null", name);
  if (reset) clear_parameters();
  for (const auto& [name, variable] : parameters) set_parameter(name, variable, retain_state);
}

void Solver::remove_parameters(const std::vector<std::string>& names) {
  for (const std::string& name : names) remove_parameter(name);
}

Solver::Named<VariablePtr> Solver::get_parameters() const {
  Named<VariablePtr> result;
  for (const Parameter& parameter : parameters_) result.emplace_back(parameter.name, parameter.variable);
  return result;
}

Solver::Named<Solver::SolverState> Solver::get_states() const {
  Named<SolverState> result;
  for (const Parameter& parameter : parameters_) {
    SolverState state{{}, static_cast<uint32_t>(std::min<int64_t>(parameter.t, UINT32_MAX))};
    for (size_t i = 0; i < parameter.states.size(); ++i) state.pstate[state_names()[i]] = parameter.states[i];
    result.emplace_back(parameter.name, std::move(state));
  }
  return result;
}

void Solver::set_states(const Named<SolverState>& states) {
  for (const auto& [name, state] : states) {
    std::vector<VariablePtr> variables;
    for (const char* key : state_names()) {
      const auto found = state.pstate.find(key);
      NBLA_REQUIRE(found != state.pstate.end() && found->second, "set_states: '{}' lacks the state {} of {}",
                   name, key, rule_->name);
      variables.push_back(found->second);
    }
    set_state(name, std::move(variables), state.t);
  }
}

}  // namespace nbla
