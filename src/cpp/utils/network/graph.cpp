#include "utils/network/graph.hpp"

#include <unordered_set>

namespace nbla::utils {

Graph::Graph(std::shared_ptr<const Draft> draft, Weights& weights, ContextPtr context)
    : draft_(std::move(draft)), leaves_(draft_->message().variable_size()), replacements_(leaves_.size()) {
  const proto::Network& network = draft_->message();
  const int64_t saved = std::max<int64_t>(network.batch_size(), 1);
  settings_ = {std::move(context), saved, saved};
  weights.provide(network);
  for (int i = 0; i < network.variable_size(); ++i) {
    if (!draft_->is_parameter(i)) continue;
    const Weights::Parameter& parameter = weights.at(network.variable(i).name());
    leaves_[i] = std::make_shared<CgVariable>(parameter.slot, parameter.need_grad);
  }
}

int64_t Graph::batch_size() const {
  for (int i = 0; i < std::ssize(replacements_); ++i) {
    if (!replacements_[i]) continue;
    const core::Shape declared = draft_->shape(i), &given = replacements_[i]->shape();
    for (int axis = 0; axis < std::min(declared.ndim(), given.ndim()); ++axis) {
      if (declared[axis] < 0) return given[axis];
    }
  }
  return settings_.batch_size;
}

void Graph::set_batch_size(int64_t size) {
  NBLA_REQUIRE(size > 0 || size == -1, "the batch size must be positive, or -1 for the network's own, got {}",
               size);
  if (size == -1) size = settings_.saved_batch_size;
  if (std::exchange(settings_.batch_size, size) != size) built_.clear();
}

void Graph::replace(const std::string& name, CgVariablePtr variable) {
  NBLA_REQUIRE(variable, "the variable to put in place of '{}' is null", name);
  replacements_[draft_->find(name)] = std::move(variable);
  built_.clear();
}

void Graph::train_only(const Names& parameters) {
  std::unordered_set<std::string> trained;
  for (const std::string& name : parameters) trained.insert(Weights::canonical(name));
  for (int i = 0; i < std::ssize(leaves_); ++i) {
    if (draft_->is_parameter(i))
      leaves_[i]->set_need_grad(trained.contains(Weights::canonical(draft_->message().variable(i).name())));
  }
  built_.clear();
}

void Graph::set_epoch(int64_t epoch) {
  if (std::exchange(settings_.epoch, epoch) == epoch) return;
  if (std::ranges::any_of(draft_->message().function(), has_own_seed)) built_.clear();
}

const CgVariablePtr& Graph::variable(const std::string& name) {
  return about("network '" + draft_->message().name() + "'", [&]() -> const CgVariablePtr& {
    const int position = draft_->find(name);
    if (built_.empty()) build();
    NBLA_REQUIRE(built_[position],
                 "'{}' is not computed, since it leads only to variables that were replaced", name);
    return built_[position];
  });
}

void Graph::build() {
  BuildSettings settings = settings_;
  settings.batch_size = batch_size();
  Draft::Variables variables = replacements_;
  for (int i = 0; i < std::ssize(variables); ++i) {
    if (variables[i] || draft_->parent(i) != Draft::none) continue;
    const std::string& name = draft_->message().variable(i).name();
    const core::Shape shape = resolve_shape(draft_->shape(i), settings.batch_size);
    if (!draft_->is_parameter(i) && (!leaves_[i] || leaves_[i]->shape() != shape)) {
      const auto slot = about("variable '" + name + "'", [&] { return std::make_shared<Variable>(shape); });
      leaves_[i] = std::make_shared<CgVariable>(slot, false);
    }
    leaves_[i]->set_name(name);
    variables[i] = leaves_[i];
  }
  draft_->build(variables, settings);
  built_ = std::move(variables);
}

}  // namespace nbla::utils
