#include "utils/sections/solvers.hpp"

#include <cmath>
#include <numbers>

#include "utils/network/arguments.hpp"
#include "utils/network/weights.hpp"

namespace nbla::utils {
namespace {

// A factor or an interval that a file leaves out is 1.
template <class Number>
Number or_one(Number number) {
  return number == 0 ? 1 : number;
}

Schedule exponential(double gamma, int64_t interval) {
  NBLA_REQUIRE(interval > 0, "the interval of the learning rate's decay must be positive, got {}", interval);
  return [=](int64_t iteration) { return std::pow(gamma, iteration / interval); };
}

double checked_length(double max_iter) {
  NBLA_REQUIRE(max_iter > 0, "the scheduler's max_iter must be positive, got {}", max_iter);
  return max_iter;
}

// The learning rate over the first one.
Schedule make_decay(const proto::Solver& message) {
  const std::string& type = message.lr_scheduler_type();
  if (type.empty()) return exponential(or_one(message.lr_decay()), or_one(message.lr_decay_interval()));
  if (type == "Exponential") {
    const auto& given = message.exponential_scheduler_param();
    return exponential(or_one(given.gamma()), or_one(given.iter_interval()));
  }
  if (type == "Polynomial") {
    const double length = checked_length(message.polynomial_scheduler_param().max_iter());
    const double power = message.polynomial_scheduler_param().power();
    return [=](int64_t iteration) {
      NBLA_REQUIRE(iteration <= length || power == std::floor(power),
                   "the Polynomial scheduler's step {} is past max_iter, which is {}", iteration, length);
      return std::pow(1 - iteration / length, power);
    };
  }
  if (type == "Cosine") {
    const double length = checked_length(message.cosine_scheduler_param().max_iter());
    return [=](int64_t iteration) { return (1 + std::cos(std::numbers::pi * iteration / length)) / 2; };
  }
  if (type == "Step") {
    return [given = message.step_scheduler_param()](int64_t iteration) {
      const auto is_passed = [&](int64_t step) { return iteration >= step; };
      return std::pow(or_one<double>(given.gamma()), std::ranges::count_if(given.iter_steps(), is_passed));
    };
  }
  fail_to_find("lr_scheduler_type", type, {"Polynomial", "Cosine", "Exponential", "Step"});
}

}  // namespace

std::unique_ptr<Solver> make_solver(const proto::Solver& message) {
  const std::string& type = message.type();
  const auto* const field = arguments_field(message, type);
  NBLA_REQUIRE(field, "there is no solver of the type '{}'", type);
  const auto fields = Solver::find_rule(type).arguments;
  if (const auto* const given = proto::Solver::descriptor()->FindFieldByNumber(message.parameter_case())) {
    NBLA_REQUIRE(given == field, "{} does not belong to a solver of the type '{}'",
                 std::string(given->name()), type);
    return std::make_unique<Solver>(type, read_arguments(message, type, fields));
  }
  ops::Arguments defaults;
  for (const ops::ArgumentInfo& info : fields) defaults.push_back(model::default_argument(type, info));
  return std::make_unique<Solver>(type, defaults);
}

Schedule make_schedule(const proto::Solver& message, double first_rate) {
  const std::string& type = message.lr_warmup_scheduler_type();
  NBLA_REQUIRE(type.empty() || type == "None" || type == "Linear",
               "lr_warmup_scheduler_type must be 'Linear', got '{}'", type);
  const int64_t warmup = type == "Linear" ? message.linear_warmup_scheduler_param().warmup_iter() : 0;
  return [=, decay = make_decay(message)](int64_t iteration) {
    const double rate = first_rate * decay(iteration);
    return iteration < warmup ? rate * (iteration + 1) / warmup : rate;
  };
}

StoredStates stored_states(const Solver& solver) {
  StoredStates states;
  for (const Solver::Parameter& parameter : solver.parameters()) {
    StoredState& state = states[parameter.name];
    state.t = parameter.t;
    for (size_t i = 0; i < parameter.states.size(); ++i)
      state.arrays[solver.state_names()[i]] = parameter.states[i]->data()->read();
  }
  return states;
}

void restore_states(Solver& solver, const StoredStates& states) {
  const Names keys(solver.state_names().begin(), solver.state_names().end());
  for (const Solver::Parameter& parameter : solver.parameters()) {
    const StoredState* state = states.find(parameter.name);
    if (!state) continue;
    NBLA_REQUIRE(std::ranges::is_permutation(state->arrays.names(), keys),
                 "{} keeps the states {}, but '{}' has {}", solver.rule().name, listed(keys), parameter.name,
                 listed(state->arrays.names()));
    std::vector<VariablePtr> slots;
    for (const std::string& key : keys) slots.push_back(slot_with(*state->arrays.find(key)));
    solver.set_state(parameter.name, std::move(slots), state->t);
  }
}

}  // namespace nbla::utils
