#pragma once

#include "nbla/initializer.hpp"

namespace nbla {

// A scope in a tree of named parameters. Copies and inner scopes share the tree, which any thread may use.
class ParameterDirectory {
 public:
  ParameterDirectory();

  // The scope `name` within this one.
  ParameterDirectory operator[](const string& name) const;

  // Null if there is none.
  CgVariablePtr get_parameter(const string& name) const;
  // One that exists must have this shape, and keeps its values. A null `initializer` gives zeros.
  CgVariablePtr get_parameter_or_create(const string& name, const Shape_t& shape,
                                        Initializer* initializer = nullptr, bool need_grad = true) const;
  // Registers `variable`, unless the name is taken. Gives what is registered.
  CgVariablePtr get_parameter_or_create(const string& name, const CgVariablePtr& variable) const;

  // All that are in this scope, oldest first, with their names from the root. This is what a solver takes.
  vector<pair<string, VariablePtr>> get_parameters() const;
  // The same as graph variables, with their names from this scope.
  vector<pair<string, CgVariablePtr>> variables() const;

  // This scope in a new tree, with copies of the values.
  ParameterDirectory create_deep_copy() const;

 private:
  struct Tree;

  shared_ptr<Tree> tree_;
  string prefix_;  // empty, or ends in a slash
};

}  // namespace nbla
