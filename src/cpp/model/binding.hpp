// Binding gives a segment its sizes. It walks the nodes once, evaluates each expression as soon as the shapes
// in it are known, and emits the ops to the current builder, whose shape rules do the rest.
#pragma once

#include "core/function_ref.hpp"
#include "model/segments.hpp"
#include "ops/base/op.hpp"

namespace nbla::model {

// Thrown where the sizes or values are not those of the variant.
struct FailedGuard {
  int reason;
};

// It holds a number for each term of a variant, and serves all its segments at any sizes.
class Binding {
 public:
  // Gives the value of a node whose op is one of the four sources.
  using Source = FunctionRef<Value(const OpInfo&, const Arguments&)>;

  explicit Binding(const Variant& variant);

  // The values and terms that enter the segment must have been set.
  void emit(const Segment& segment, const Sizes& sizes, Source source);

  const Variant& variant() const { return variant_; }
  Arguments arguments_of(const Node& node) const;

  const Value& value_of(NodeOutput operand) const;
  void set_value(NodeOutput operand, Value value);
  // The values may belong to a builder that is about to end.
  void forget_values(const Segment& segment);

  Number number_of(int term) const { return numbers_[term]; }
  void set_number(int term, Number number) { numbers_[term] = number; }
  // Sets a term that reads an axis or an element of `value`, which is contiguous.
  void observe(int term, const View& value);

 private:
  Number evaluate(const Term& term, const Sizes& sizes) const;
  Values emit_node(const Node& node, const Arguments& arguments, Source source) const;

  const Variant& variant_;
  std::vector<Number> numbers_;  // of each term
  std::vector<Values> values_;   // of each node
};

// The type of a source's value. `inputs` are those of the model, at the sizes of the binding.
TensorType source_type(const OpInfo& op, const Arguments& arguments, std::span<const TensorType> inputs,
                       std::span<const StoredArray> arrays);

// Why the variants of a model do not take some inputs.
class Refusals {
 public:
  Refusals(const ModelGraph& graph, const Sizes& sizes) : graph_(graph), sizes_(sizes) {}

  // Calls `bind`, and gives false if a guard or a shape rule refuses. `follows_values` says that values went
  // into the shapes.
  bool passes(const Variant& variant, bool follows_values, FunctionRef<void()> bind);
  [[noreturn]] void raise() const;

 private:
  const ModelGraph& graph_;
  const Sizes& sizes_;
  std::string unmet_guard_, fault_, of_values_;  // the first of each
};

// Calls `bind` on each variant until one takes the sizes. If none does, the error says why.
void bind_some_variant(const ModelGraph& graph, const Sizes& sizes, FunctionRef<void(const Variant&)> bind);

}  // namespace nbla::model
