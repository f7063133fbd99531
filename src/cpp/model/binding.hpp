// Binding gives a variant its sizes. It walks the nodes once, evaluates each expression as soon as the shapes
// in it are known, and emits the ops to the current builder, whose shape rules do the rest.
#pragma once

#include <optional>

#include "core/function_ref.hpp"
#include "model/graph.hpp"
#include "ops/base/op.hpp"

namespace nbla::model {

// Thrown where the sizes are not those of the variant.
struct FailedGuard {
  int reason;
};

class Binding {
 public:
  // Gives the value of a node whose op is one of the four sources.
  using Source = FunctionRef<Value(const OpInfo&, const Arguments&)>;
  using Apply = FunctionRef<Values(const OpPtr&, const Values&)>;

  Binding(const Variant& variant, Sizes sizes);

  // Emits all nodes but the late ones: those that wait for a shape that only values decide.
  void emit_early_nodes(Source source);
  // Then, once `replace` has given a real value to each early operand that they read, the late ones.
  void run_late_nodes(Source source, Apply apply);

  const Variant& variant() const { return *variant_; }
  bool is_late(int node) const { return is_late_[node]; }
  const Value& value_of(Operand operand) const;
  void replace(Operand operand, Value value);
  // The values may belong to a builder that is about to end.
  void forget_values();

 private:
  void evaluate_terms(int turn);
  std::optional<Number> evaluate(const Term& term) const;
  // None if an expression among them has to wait.
  std::optional<Arguments> arguments_of(const Node& node) const;
  Values operands_of(const Node& node) const;

  const Variant* variant_;
  Sizes sizes_;
  std::vector<std::optional<Number>> numbers_;  // of each term
  std::vector<Values> values_;                  // of each node; empty until it has been emitted
  std::vector<bool> is_late_;
};

// The type of a source's value. `inputs` are those of the model, at the sizes of the binding.
TensorType source_type(const OpInfo& op, const Arguments& arguments, std::span<const TensorType> inputs,
                       std::span<const StoredArray> arrays);

// Calls `bind` on each variant until one takes the sizes. If none does, the error says why.
void bind_some_variant(const ModelGraph& graph, const Sizes& sizes, FunctionRef<void(const Variant&)> bind);

}  // namespace nbla::model
