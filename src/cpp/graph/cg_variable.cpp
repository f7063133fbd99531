#include "graph/cg_variable.hpp"

#include "graph/walk.hpp"

namespace nbla {

CgVariable::CgVariable(VariablePtr slot, std::optional<bool> need_grad)
    : slot_(std::move(slot)), need_grad_(need_grad) {
  NBLA_REQUIRE(slot_, "a graph variable must be made from a shape or a Variable, got null");
  ++slot_->graph_variables;
}

CgVariable::CgVariable(core::Shape shape, std::optional<bool> need_grad)
    : CgVariable(Variable::create(std::move(shape)), need_grad) {}

CgVariable::~CgVariable() {
  --slot_->graph_variables;
  clear_parent();
}

void CgVariable::set_variable(VariablePtr slot) {
  NBLA_REQUIRE(slot, "set_variable: expected a Variable, got null");
  NBLA_REQUIRE(!parent_, "set_variable: the output of a function keeps its Variable. Use rewire_on.");
  ++slot->graph_variables;
  --slot_->graph_variables;
  slot_ = std::move(slot);
}

int CgVariable::rank() const { return parent_ ? parent_->rank() + 1 : 0; }

bool CgVariable::need_grad() const { return need_grad_.value_or(parent_ && parent_->need_grad()); }

std::vector<CgFunctionPtr> CgVariable::consumers() const {
  std::vector<CgFunctionPtr> functions;
  core::PointerIndex seen;
  for (const graph::Use* use = first_use_; use; use = use->next) {
    if (seen.insert_new(use->function)) functions.push_back(use->function->shared_from_this());
  }
  std::ranges::reverse(functions);
  return functions;
}

void CgVariable::clear_parent() {
  if (!parent_) return;
  need_grad_ = need_grad();
  parent_->outputs_[output_index_].variable = nullptr;
  parent_ = nullptr;
}

void CgVariable::rewire_on(CgVariable& other) {
  NBLA_REQUIRE(other.parent_, "rewire_on: var must be the output of a function, but it has no parent");
  NBLA_REQUIRE(other.shape() == shape(), "rewire_on: var must have shape {}, got {}", shape(), other.shape());
  if (&other == this) return;
  if (first_use_) {
    const graph::Walk ancestors = graph::walk({other.shared_from_this()}, graph::Follow::connected_inputs);
    for (const graph::Use* use = first_use_; use; use = use->next) {
      NBLA_REQUIRE(!ancestors.contains(use->function),
                   "rewire_on: var depends on this variable, which would make a cycle");
    }
  }
  const CgFunctionPtr function = other.parent_;
  const std::optional<bool> need_grad = other.need_grad_;
  clear_parent();
  other.clear_parent();
  --slot_->graph_variables;
  slot_ = other.slot_;
  ++slot_->graph_variables;
  parent_ = function;
  output_index_ = other.output_index_;
  need_grad_ = need_grad;
  function->outputs_[output_index_].variable = this;
}

}  // namespace nbla
