#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "graph/variable.hpp"

namespace nbla {

class CgFunction;
class CgVariable;
class CommunicatorBackwardCallback;
using CgFunctionPtr = std::shared_ptr<CgFunction>;
using CgVariablePtr = std::shared_ptr<CgVariable>;
using CommunicatorBackwardCallbackPtr = std::shared_ptr<CommunicatorBackwardCallback>;
using function_hook_type = std::function<void(const CgFunctionPtr&)>;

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
  explicit CgVariable(core::Shape shape = {}, std::optional<bool> need_grad = std::nullopt);
  template <std::same_as<bool> Bool>
  explicit CgVariable(Bool need_grad) : CgVariable(core::Shape(), need_grad) {}
  ~CgVariable();
  CgVariable(const CgVariable&) = delete;

  const VariablePtr& variable() const { return slot_; }
  void set_variable(VariablePtr slot);  // of a leaf
  const core::Shape& shape() const { return slot_->shape(); }

  const CgFunctionPtr& parent() const { return parent_; }
  bool has_parent() const { return parent_ != nullptr; }
  int output_index() const { return output_index_; }
  int rank() const;  // the length of the longest path from a leaf
  const graph::Use* first_use() const { return first_use_; }
  std::vector<CgFunctionPtr> consumers() const;  // oldest first
  std::vector<CgFunctionPtr> function_references() const { return consumers(); }

  // What was set; else whether an input of its function needed a gradient at the last forward pass.
  bool need_grad() const;
  void set_need_grad(bool need) { need_grad_ = need; }
  bool need_grad_state() const { return need_grad(); }
  bool need_grad_is_set() const { return need_grad_.has_value(); }
  void unset_need_grad() { need_grad_.reset(); }

  const std::string& name() const { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }
  // Never cleared.
  bool persistent() const { return persistent_; }
  void set_persistent(bool persistent) { persistent_ = persistent; }
  // Dropped after the forward pass, and computed again for the backward pass.
  bool recompute() const { return recompute_; }
  void set_recompute(bool recompute) { recompute_ = recompute; }

  // Takes over the function and the slot of `other`, which becomes a leaf. The consumers of this follow.
  void rewire_on(CgVariable& other);
  void clear_parent();

  // These three are for C++ programs, and are defined with the rest of their API.
  //
  // Runs every function that this variable depends on, and adds them to `visited`. `clear_buffer` drops
  // intermediate values once they are read; `clear_no_need_grad` drops those that `backward` does not read.
  void forward(bool clear_buffer = false, bool clear_no_need_grad = false,
               std::unordered_set<CgFunctionPtr>* visited = nullptr, const function_hook_type& pre_hook = {},
               const function_hook_type& post_hook = {});
  // Adds to the gradient of every leaf that needs one. Without `grad`, it starts from this variable's own
  // gradient, or from ones if that was never set.
  void backward(NdArrayPtr grad = nullptr, bool clear_buffer = false,
                const std::vector<CommunicatorBackwardCallbackPtr>& communicator_callbacks = {},
                const function_hook_type& pre_hook = {}, const function_hook_type& post_hook = {});
  // A leaf with a copy of the values.
  CgVariablePtr create_deep_copy(const Context& context = {}, bool copy_grad = true) const;

  std::shared_ptr<void> host_data;

 private:
  friend class CgFunction;

  VariablePtr slot_;
  CgFunctionPtr parent_;
  int output_index_ = 0;
  std::optional<bool> need_grad_;
  std::string name_;
  bool persistent_ = false, recompute_ = false;
  graph::Use* first_use_ = nullptr;
};

}  // namespace nbla
