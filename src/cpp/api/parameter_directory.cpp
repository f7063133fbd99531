#include "nbla/parameter_directory.hpp"

#include <mutex>

namespace nbla {

struct ParameterDirectory::Tree {
  std::mutex mutex;
  vector<string> order;
  unordered_map<string, CgVariablePtr> variables;
};

ParameterDirectory::ParameterDirectory() : tree_(make_shared<Tree>()) {}

ParameterDirectory ParameterDirectory::operator[](const string& name) const {
  ParameterDirectory inner = *this;
  inner.prefix_ += name;
  if (!name.empty() && !name.ends_with('/')) inner.prefix_ += '/';
  return inner;
}

CgVariablePtr ParameterDirectory::get_parameter(const string& name) const {
  const std::lock_guard lock(tree_->mutex);
  const auto found = tree_->variables.find(prefix_ + name);
  return found == tree_->variables.end() ? nullptr : found->second;
}

CgVariablePtr ParameterDirectory::get_parameter_or_create(const string& name, const Shape_t& shape,
                                                          Initializer* initializer, bool need_grad) const {
  CgVariablePtr parameter = get_parameter(name);
  if (!parameter) {
    parameter = make_shared<CgVariable>(shape, need_grad);
    // Through an array of its own, since an initializer that takes a pointer leaves its memory exposed.
    const NdArrayPtr values = NdArray::create(shape);
    if (initializer) initializer->initialize(values);
    parameter->variable()->data()->assign(values->read());
    parameter = get_parameter_or_create(name, parameter);
  }
  NBLA_REQUIRE(parameter->shape() == shape,
               "parameter '{}' has shape {}, but shape {} is asked for. Give each layer a scope of its own.",
               prefix_ + name, parameter->shape(), core::Shape(shape));
  return parameter->need_grad() == need_grad ? parameter
                                             : make_shared<CgVariable>(parameter->variable(), need_grad);
}

CgVariablePtr ParameterDirectory::get_parameter_or_create(const string& name,
                                                          const CgVariablePtr& variable) const {
  NBLA_REQUIRE(variable, "parameter '{}' must be a variable, got null", prefix_ + name);
  const std::lock_guard lock(tree_->mutex);
  const auto [entry, is_new] = tree_->variables.try_emplace(prefix_ + name, variable);
  if (is_new) tree_->order.push_back(entry->first);
  return entry->second;
}

vector<pair<string, CgVariablePtr>> ParameterDirectory::variables() const {
  const std::lock_guard lock(tree_->mutex);
  vector<pair<string, CgVariablePtr>> found;
  for (const string& name : tree_->order) {
    if (name.starts_with(prefix_)) found.emplace_back(name.substr(prefix_.size()), tree_->variables[name]);
  }
  return found;
}

vector<pair<string, VariablePtr>> ParameterDirectory::get_parameters() const {
  vector<pair<string, VariablePtr>> found;
  for (const auto& [name, variable] : variables()) found.emplace_back(prefix_ + name, variable->variable());
  return found;
}

ParameterDirectory ParameterDirectory::create_deep_copy() const {
  const ParameterDirectory copy = ParameterDirectory()[prefix_];
  for (const auto& [name, variable] : variables())
    copy.get_parameter_or_create(name, variable->create_deep_copy());
  return copy;
}

}  // namespace nbla
