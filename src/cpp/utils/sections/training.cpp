#include "utils/sections/training.hpp"

#include "exec/executor.hpp"
#include "schema/arithmetic.hpp"
#include "schema/reduction.hpp"
#include "schema/shape.hpp"
#include "utils/network/repeats.hpp"

namespace nbla::utils {
namespace {

CgVariablePtr sum_of_means(const graph::Variables& terms, const ContextPtr& context) {
  const auto add = [&](const auto& op, const graph::Variables& inputs) {
    return CgFunction::connect(op.make(), inputs, {context})[0];
  };
  CgVariablePtr sum;
  for (const CgVariablePtr& term : terms) {
    const int rank = term->shape().ndim();
    const CgVariablePtr mean =
        rank ? add(schema::Mean{.axes = core::iota(rank)}, {term}) : add(schema::Identity{}, {term});
    sum = sum ? add(schema::Add2{}, {sum, mean}) : mean;
  }
  return sum;
}

double value_of(const CgVariable& scalar) {
  return *scalar.variable()->data()->read(core::DType::float64).data<double>();
}

}  // namespace

const CgVariablePtr& Objective::prepare(Drawn& drawn) {
  if (const graph::Variables terms = results(); terms != terms_) {
    sum_ = sum_of_means(terms, graph()->context());
    terms_ = terms;
  }
  feed(next_batch(iterators_, drawn));
  generate();
  return sum_;
}

Optimization::Optimization(Project& project, const proto::Optimizer& message, RandomPtr random,
                           Datasets& datasets)
    : Objective(project, "optimizer", message, variable_names(message.loss_variable()), std::move(random),
                datasets, "optimizers"),
      message_(message) {
  about(title(), [&] {
    const Weights& weights = project.weights();
    const proto::Network& network = named(project.message().network(), message.network_name(), "network");
    solver_ = make_solver(message.solver());
    Names trained;
    for (const proto::ParameterVariable& entry : for_every_round(message.parameter_variable(), network)) {
      const float multiplier = entry.learning_rate_multiplier();
      if (!(multiplier > 0)) continue;
      trained.push_back(entry.variable_name());
      const VariablePtr& parameter = weights.at(trained.back()).slot;
      solver_->set_parameter(trained.back(), parameter, false);
      if (multiplier != 1) multipliers_[parameter] = multiplier;
    }
    NBLA_REQUIRE(!trained.empty(), "it has no parameter_variable with a learning_rate_multiplier above 0");
    graph()->train_only(trained);
    solver_->zero_grad();
    schedule_ = make_schedule(message.solver(), solver_->learning_rate());
    if (const StoredStates* states = project.states().find(name())) restore_states(*solver_, *states);
  });
}

// start_iter and end_iter count from 1, and are both included.
bool Optimization::is_active(int64_t iteration) const {
  return message_.start_iter() <= iteration + 1 && (!message_.end_iter() || iteration < message_.end_iter());
}

double Optimization::step(int64_t iteration, Drawn& drawn) {
  const CgVariablePtr& cost = prepare(drawn);
  const auto one = std::make_shared<NdArray>(cost->shape());
  one->fill(1);
  exec::forward({cost}, exec::Clearing::all_but_saved);
  exec::backward(cost, one, true);
  is_accumulating_ = true;
  if ((iteration + 1) % update_interval() == 0) {
    solver_->set_learning_rate(schedule_(iteration));
    if (const double decay = message_.solver().weight_decay(); decay > 0) solver_->weight_decay(decay);
    update();
    forget_gradients();
  } else if (!is_active(iteration + 1)) {
    forget_gradients();
  }
  return value_of(*cost);
}

// A solver has one learning rate, so a multiplier scales the step that its parameter took.
void Optimization::update() {
  std::map<VariablePtr, std::vector<float>> starts;
  for (const auto& [parameter, multiplier] : multipliers_) {
    const float* const values = parameter->data()->modify(core::DType::float32).data();
    starts[parameter].assign(values, values + parameter->size());
  }
  solver_->update();
  for (const auto& [parameter, multiplier] : multipliers_) {
    float* const values = parameter->data()->modify(core::DType::float32).data();
    const std::vector<float>& start = starts[parameter];
    for (size_t i = 0; i < start.size(); ++i) values[i] = start[i] + multiplier * (values[i] - start[i]);
  }
}

void Optimization::forget_gradients() {
  solver_->zero_grad();
  is_accumulating_ = false;
}

Monitoring::Monitoring(Project& project, const proto::Monitor& message, RandomPtr random, Datasets& datasets)
    : Objective(project, "monitor", message, variable_names(message.monitor_variable()), std::move(random),
                datasets, "monitor " + message.name()),
      message_(message) {
  graph()->train_only({});
}

double Monitoring::measure() {
  int64_t count = 1;
  for (const auto& iterator : iterators_)
    count = std::max(count, iterator->state().size / iterator->state().batch_size);
  double total = 0;
  for (int64_t i = 0; i < count; ++i) {
    Drawn drawn;
    const CgVariablePtr& value = prepare(drawn);
    exec::forward({value}, exec::Clearing::all);
    total += value_of(*value);
  }
  return total / count;
}

}  // namespace nbla::utils
