#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/variable.hpp"

namespace nbla {

class CgFunction;
class CgVariable;
using CgFunctionPtr = std::shared_ptr<CgFunction>;
using CgVariablePtr = std::shared_ptr<CgVariable>;

namespace graph {

using Variables = core::SmallVector<CgVariablePtr, 4>;

// One input of one function. The uses of a variable form a list, which does not keep the functions alive.
struct Use {
  CgVariablePtr variable;
  CgFunction* function = nullptr;
  Use* previous = nullptr;
  Use* next = nullptr;
};

}  // namespace graph

// A variable of a graph. It owns the function that computes it, and that owns its inputs.
class CgVariable : public std::enable_shared_from_this<CgVariable> {
 public:
  explicit CgVariable(VariablePtr slot, std::optional<bool> need_grad = std::nullopt);
  ~CgVariable();
  CgVariable(const CgVariable&) = delete;

  const VariablePtr& variable() const { return slot_; }
  const core::Shape& shape() const { return slot_->shape(); }

  const CgFunctionPtr& parent() const { return parent_; }
  int output_index() const { return output_index_; }
  int rank() const;  // the length of the longest path from a leaf
  const graph::Use* first_use() const { return first_use_; }
  std::vector<CgFunctionPtr> consumers() const;  // oldest first

  // What was set; else whether an input of its function needed a gradient at the last forward pass.
  bool need_grad() const;
  void set_need_grad(bool need) { need_grad_ = need; }

  // Takes over the function and the slot of `other`, which becomes a leaf. The consumers of this follow.
  void rewire_on(CgVariable& other);
  void clear_parent();

  std::string name;
  bool persistent = false;  // never cleared
  bool recompute = false;   // dropped after the forward pass, and computed again for the backward pass
  std::shared_ptr<void> host_data;

 private:
  friend class CgFunction;

  VariablePtr slot_;
  CgFunctionPtr parent_;
  int output_index_ = 0;
  std::optional<bool> need_grad_;
  graph::Use* first_use_ = nullptr;
};

}  // namespace nbla
