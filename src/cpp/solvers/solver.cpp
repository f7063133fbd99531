#include "solvers/solver.hpp"

#include <cmath>

#include "core/host.hpp"
#include "exec/eager.hpp"
#include "ops/base/chain.hpp"
#include "ops/base/expressions.hpp"

namespace nbla {

using namespace ops;

namespace {

Value floats_of(const NdArrayPtr& array) { return exec::to_value(array->read(DType::float32)); }

Value in_one_loop(FunctionRef<Value()> body) {
  return in_one_pass([&] { return Values{body()}; })[0];
}

float total_of(const Shape& shape, FunctionRef<Value()> terms) {
  return *exec::to_tensor(in_one_loop([&] { return sum(terms(), iota(shape.ndim())); })).data();
}

void scale(Variable& variable, double factor) {
  variable.grad()->assign(exec::to_tensor(floats_of(variable.grad()) * factor));
}

}  // namespace

const solvers::RuleInfo& Solver::find_rule(std::string_view name) {
  for (const solvers::RuleInfo* rule : solvers::schema_rules()) {
    if (rule->name == name) return *rule;
  }
  NBLA_FAIL("there is no solver named {}", name);
}

Solver::Solver(std::string_view rule, Arguments arguments)
    : rule_(&find_rule(rule)), arguments_(std::move(arguments)) {
  NBLA_REQUIRE(arguments_.size() == std::ssize(rule_->arguments), "{} takes {} arguments, got {}", rule,
               rule_->arguments.size(), arguments_.size());
  // nnabla keeps them as float32, which shows in 1 - beta2.
  for (Argument& argument : arguments_) {
    if (double* number = std::get_if<double>(&argument)) *number = static_cast<float>(*number);
  }
}

void Solver::set_learning_rate(double rate) { arguments_[0] = double{static_cast<float>(rate)}; }

void Solver::set_parameter(const std::string& name, VariablePtr variable, bool retain_state) {
  const auto [position, is_new] = positions_.try_emplace(name, parameters_.size());
  if (is_new) parameters_.emplace_back();
  if (!is_new && retain_state) return;
  Parameter& parameter = parameters_[position->second] = {name, std::move(variable), {}};
  while (parameter.states.size() < rule_->states.size()) {
    parameter.states.push_back(std::make_shared<Variable>(parameter.variable->shape()));
    parameter.states.back()->data()->zero();
  }
}

void Solver::remove_parameter(const std::string& name) {
  const auto found = positions_.find(name);
  if (found == positions_.end()) return;
  const size_t removed = positions_.extract(found).mapped();
  parameters_.erase(parameters_.begin() + removed);
  for (auto& [key, position] : positions_) position -= position > removed;
}

void Solver::clear_parameters() {
  parameters_.clear();
  positions_.clear();
}

Solver::Parameter& Solver::named(const std::string& name) {
  const auto found = positions_.find(name);
  NBLA_REQUIRE(found != positions_.end(), "{} has no parameter named '{}'", rule_->name, name);
  return parameters_[found->second];
}

void Solver::set_state(const std::string& name, std::vector<VariablePtr> states, int64_t t) {
  Parameter& parameter = named(name);
  NBLA_REQUIRE(states.size() == rule_->states.size(), "{} keeps {} states for each parameter, got {}",
               rule_->name, rule_->states.size(), states.size());
  parameter.states = std::move(states);
  parameter.t = t;
}

// By position, since a hook or another thread may change the list meanwhile.
void Solver::for_each_used(const Hooks& hooks, const std::function<void(Parameter&)>& action) {
  exec::EagerBuilder builder;
  const Builder::Scope scope(builder);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (parameters_[i].variable->grad()->buffer()->zeroing()) continue;
    if (hooks.before) hooks.before();
    if (i < parameters_.size()) action(parameters_[i]);
    if (hooks.after) hooks.after();
  }
}

void Solver::zero_grad() {
  for (const Parameter& parameter : parameters_) parameter.variable->grad()->zero();
}

void Solver::update(const Hooks& hooks) {
  for_each_used(hooks, [&](Parameter& parameter) {
    Variable& variable = *parameter.variable;
    const Tensor gradients = variable.grad()->read(DType::float32).contiguous();
    SmallVector<Tensor, 1 + kernels::SolverArrays::max_states> held{variable.data()->modify(DType::float32)};
    kernels::SolverArrays arrays{variable.shape().count(), held[0].data(), gradients.data(), {}};
    for (size_t i = 0; i < parameter.states.size(); ++i) {
      Variable& state = *parameter.states[i];
      NBLA_REQUIRE(state.shape().count() == arrays.count,
                   "{}: parameter '{}' has shape {}, but its state {} has {}", rule_->name, parameter.name,
                   variable.shape(), rule_->states[i], state.shape());
      arrays.states[i] = held.emplace_back(state.data()->modify(DType::float32)).data();
    }
    const int64_t t = ++parameter.t;
    const Arguments arguments = arguments_;
    const KernelScope kernels(arrays.count);
    rule_->step(arguments, t, arrays);
  });
}

void Solver::weight_decay(double rate, const Hooks& hooks) {
  if (rate == 0) return;
  for_each_used(hooks, [&](const Parameter& parameter) {
    const VariablePtr variable = parameter.variable;
    const Value w = floats_of(variable->data()), g = floats_of(variable->grad());
    variable->grad()->assign(exec::to_tensor(in_one_loop([&] { return g + rate * w; })));
  });
}

void Solver::scale_grad(double factor, const Hooks& hooks) {
  for_each_used(hooks, [&](const Parameter& parameter) { scale(*VariablePtr(parameter.variable), factor); });
}

void Solver::clip_grad_by_norm(double limit, const Hooks& hooks) {
  for_each_used(hooks, [&](const Parameter& parameter) {
    const VariablePtr variable = parameter.variable;
    const Value g = floats_of(variable->grad());
    const double norm = std::sqrt(total_of(g.shape(), [&] { return g * g; }));
    if (limit > 0 && norm > limit) scale(*variable, limit / norm);
  });
}

bool Solver::has_bad_grad(bool infinite, bool nan, const Hooks& hooks) {
  bool found = false;
  for_each_used(hooks, [&](const Parameter& parameter) {
    const Value g = floats_of(parameter.variable->grad());
    found = found || 0 < total_of(g.shape(), [&] {
                       if (infinite && nan) return is_nan(g - g).value;
                       return (nan ? is_nan(g) : abs(g) == INFINITY).value;
                     });
  });
  return found;
}

}  // namespace nbla
