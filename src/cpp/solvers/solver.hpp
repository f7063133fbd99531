#pragma once

#include <functional>
#include <unordered_map>

#include "core/function_ref.hpp"
#include "graph/variable.hpp"
#include "solvers/rule_info.hpp"

namespace nbla {

// Updates named parameters from their gradients.
//
// A parameter whose gradient was zeroed and has not been touched since took no part in the step, so every
// method skips it: no momentum drift, no decay, and its step count stands still.
class Solver {
 public:
  struct Parameter {
    std::string name;
    VariablePtr variable;
    std::vector<VariablePtr> states;  // in the order of state_names
    int64_t t = 0;
  };

  struct SolverState {
    std::unordered_map<std::string, VariablePtr> pstate;  // by the names of state_names
    uint32_t t = 0;
  };
  template <class T>
  using Named = std::vector<std::pair<std::string, T>>;

  // Called around the work on each parameter.
  struct Hooks {
    std::function<void()> before, after;
  };

  Solver(std::string_view rule, ops::Arguments arguments);

  const solvers::RuleInfo& rule() const { return *rule_; }
  const ops::Arguments& arguments() const { return arguments_; }
  std::span<const char* const> state_names() const { return rule_->states.first(traits_.state_count); }
  // True if `weight_decay` takes effect in the next `update`, and leaves the gradients alone.
  bool weight_decay_is_fused() const { return traits_.fused_decay.has_value(); }
  static const solvers::RuleInfo& find_rule(std::string_view name);

  double learning_rate() const { return std::get<double>(arguments_[0]); }
  void set_learning_rate(double rate);

  // A known name starts afresh, or with `retain_state` keeps its state and its variable.
  void set_parameter(const std::string& name, VariablePtr variable, bool retain_state);
  void remove_parameter(const std::string& name);
  void clear_parameters();
  const std::vector<Parameter>& parameters() const { return parameters_; }
  void set_state(const std::string& name, std::vector<VariablePtr> states, int64_t t);

  void zero_grad();
  void update(const Hooks& hooks = {});
  void weight_decay(double rate, const Hooks& hooks = {});
  void scale_grad(double scale, const Hooks& hooks = {});
  void clip_grad_by_norm(double limit, const Hooks& hooks = {});  // each parameter by itself
  bool has_bad_grad(bool infinite, bool nan, const Hooks& hooks = {});

  // The rest is for C++ programs, and is defined with the rest of their API.
  using Hook = std::function<void()>;

  std::string name() const { return rule_->name; }
  void set_parameters(const Named<VariablePtr>& parameters, bool reset = true, bool retain_state = false);
  void remove_parameters(const std::vector<std::string>& names);
  Named<VariablePtr> get_parameters() const;
  Named<SolverState> get_states() const;
  void set_states(const Named<SolverState>& states);
  void update(const Hook& before, const Hook& after) { update({before, after}); }
  void weight_decay(double rate, const Hook& before, const Hook& after) {
    weight_decay(rate, {before, after});
  }
  bool check_inf_grad() { return has_bad_grad(true, false); }
  bool check_nan_grad() { return has_bad_grad(false, true); }
  bool check_inf_or_nan_grad() { return has_bad_grad(true, true); }

 private:
  class Batch;

  // `gather` adds a parameter's arrays to a batch, and `run` works on all that were gathered.
  void for_all_used(const Hooks& hooks, core::FunctionRef<void(Parameter&, Batch&)> gather,
                    core::FunctionRef<void(const Batch&)> run);
  void check_states(const Parameter& parameter) const;
  Parameter& named(const std::string& name);

  const solvers::RuleInfo* rule_;
  ops::Arguments arguments_;
  solvers::RuleTraits traits_;
  double first_learning_rate_;
  std::optional<double> next_decay_;  // what `weight_decay` left for the next update to apply
  std::vector<Parameter> parameters_;
  std::unordered_map<std::string, size_t> positions_;
};
using SolverPtr = std::shared_ptr<Solver>;

}  // namespace nbla
