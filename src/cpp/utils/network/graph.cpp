#include "utils/network/graph.hpp"

#include <unordered_set>

namespace nbla::utils {

NetworkGraph::NetworkGraph(std::shared_ptr<const CheckedNetwork> network, Weights& weights,
                           ContextPtr context)
    : network_(std::move(network)) {
  const int64_t saved = std::max<int64_t>(network_->message.batch_size(), 1);
  settings_ = {std::move(context), saved, saved};
  weights.provide(network_->message);
  for (const proto::Variable& declared : network_->message.variable()) {
    if (declared.type() != "Parameter") continue;
    const Weights::Parameter& parameter = weights.at(declared.name());
    leaves_[declared.name()] = std::make_shared<CgVariable>(parameter.slot, parameter.need_grad);
  }
}

int64_t NetworkGraph::batch_size() const {
  for (const auto& [name, replacement] : replacements_) {
    const core::Shape declared = shape_of(network_->variable(name).shape()), &given = replacement->shape();
    for (int axis = 0; axis < std::min(declared.ndim(), given.ndim()); ++axis) {
      if (declared[axis] < 0) return given[axis];
    }
  }
  return settings_.batch_size;
}

void NetworkGraph::set_batch_size(int64_t size) {
  NBLA_REQUIRE(size > 0 || size == -1, "the batch size must be positive, or -1 for the network's own, got {}",
               size);
  if (size == -1) size = settings_.saved_batch_size;
  if (std::exchange(settings_.batch_size, size) != size) built_ = {};
}

void NetworkGraph::replace(const std::string& name, CgVariablePtr variable) {
  NBLA_REQUIRE(variable, "the variable to put in place of '{}' is null", name);
  replacements_[network_->variable(name).name()] = std::move(variable);
  built_ = {};
}

void NetworkGraph::train_only(const Names& parameters) {
  std::unordered_set<std::string> trained;
  for (const std::string& name : parameters) trained.insert(Weights::canonical(name));
  for (const auto& [name, variable] : leaves_) {
    if (network_->variable(name).type() == "Parameter")
      variable->set_need_grad(trained.contains(Weights::canonical(name)));
  }
  built_ = {};
}

void NetworkGraph::set_epoch(int64_t epoch) {
  if (std::exchange(settings_.epoch, epoch) == epoch) return;
  if (std::ranges::any_of(network_->message.function(), has_own_seed)) built_ = {};
}

const CgVariablePtr& NetworkGraph::variable(const std::string& name) {
  return about("network '" + network_->message.name() + "'", [&]() -> const CgVariablePtr& {
    const proto::Variable& declared = network_->variable(name);
    if (built_.empty()) build();
    const CgVariablePtr* const found = built_.find(declared.name());
    NBLA_REQUIRE(found, "'{}' is not computed, since it leads only to variables that were replaced", name);
    return *found;
  });
}

const CgVariablePtr& NetworkGraph::leaf(const proto::Variable& declared, int64_t batch_size) {
  const std::string& name = declared.name();
  const core::Shape shape = resolve_shape(shape_of(declared.shape()), batch_size);
  const CgVariablePtr* const existing = leaves_.find(name);
  if (!existing || (*existing)->shape() != shape) {
    const auto slot = about("variable '" + name + "'", [&] { return std::make_shared<Variable>(shape); });
    leaves_[name] = std::make_shared<CgVariable>(slot, false);
  }
  leaves_[name]->set_name(name);
  return leaves_[name];
}

void NetworkGraph::build() {
  const model::Topology& topology = network_->topology;
  BuildSettings settings = settings_;
  settings.batch_size = batch_size();
  Named<CgVariablePtr> variables = replacements_;
  for (const proto::Variable& declared : network_->message.variable()) {
    if (!is_replaced(declared.name()) && topology.parent(declared.name()) == model::Topology::none)
      variables[declared.name()] = leaf(declared, settings.batch_size);
  }
  for (const int position : topology.order(topology.ends(), replacements_.names())) {
    const proto::Function& function = network_->message.function(position);
    graph::Variables inputs;
    for (const std::string& name : function.input()) inputs.push_back(variables[name]);
    const core::Shape declared = shape_of(network_->variable(function.output(0)).shape());
    const graph::Variables outputs = about("function '" + function.name() + "'", [&] {
      return utils::apply(function, inputs, declared, settings);
    });
    for (int i = 0; i < outputs.size(); ++i) {
      outputs[i]->set_name(function.output(i));
      if (!is_replaced(function.output(i))) variables[function.output(i)] = outputs[i];
    }
  }
  built_ = std::move(variables);
}

}  // namespace nbla::utils
