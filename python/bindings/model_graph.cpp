#include "model_graph.hpp"

#include "model/binding.hpp"
#include "model/segments.hpp"
#include "ops/base/formula_op.hpp"
#include "ops/base/wide.hpp"

namespace nbla::python {
namespace {

using namespace ops;

// Adds a node to its graph for each op that is emitted while it lives.
class NodeLister final : private Builder {
 public:
  Value source(const OpInfo& op, const Arguments& arguments, const TensorType& type) {
    return add({&op, arguments}, {type})[0];
  }

  Values inputs_for(const OpInfo& op, const std::vector<OptionalType>& types) {
    Values inputs;
    for (const auto& [is_given, type] : types)
      inputs.push_back(is_given ? source(model::input_op, {int64_t{inputs.size()}}, type) : Value());
    if (op.inputs.empty() || !op.inputs.back().variadic) inputs.resize(op.inputs.size());
    if (op.random) inputs.back() = source(model::key_op, {int64_t{-1}}, {{2}, DType::int64});
    return inputs;
  }

  FixedGraph finish(const Values& results) {
    for (const Value& result : results) graph_.results.push_back(operand_of(result));
    return std::move(graph_);
  }

 private:
  struct ListedValue : ValueNode {
    model::NodeOutput operand;
  };

  static model::NodeOutput operand_of(const Value& value) {
    return value.node() ? static_cast<const ListedValue*>(value.node())->operand : model::NodeOutput();
  }

  Values add(model::Node node, const Types& types) {
    Values outputs;
    for (const TensorType& type : types) {
      const model::NodeOutput operand{static_cast<int>(graph_.nodes.size()), outputs.size()};
      outputs.push_back(Value(std::make_shared<ListedValue>(ListedValue{{type}, operand})));
    }
    graph_.nodes.push_back(std::move(node));
    graph_.types.push_back(types);
    return outputs;
  }

  Values apply(const OpPtr& op, const Values& inputs) override {
    model::Node node{&op->info(), op->arguments()};
    for (const Value& input : inputs) node.inputs.push_back(operand_of(input));
    return add(std::move(node), checked_infer(*op, inputs));
  }

  FixedGraph graph_;
  const Scope scope_{*this};
};

}  // namespace

bool is_formula(const Op& op) { return dynamic_cast<const FormulaOp*>(&op) != nullptr; }

FixedGraph graph_of_call(const OpPtr& op, const std::vector<OptionalType>& inputs) {
  NodeLister lister;
  return lister.finish(emit_function(op, lister.inputs_for(op->info(), inputs)));
}

FixedGraph graph_of_expansion(const OpPtr& op, const std::vector<OptionalType>& types) {
  NodeLister lister;
  const Values inputs = lister.inputs_for(op->info(), types);
  if (is_formula(*op)) {
    // A formula whose value does not depend on every input is still as large as they are.
    const Value value = static_cast<const FormulaOp&>(*op).emit_value(inputs);
    return lister.finish({broadcast(value, op->infer(inputs)[0].shape)});
  }
  if (op->kind() != Op::Kind::composite) return {};
  return lister.finish(static_cast<const CompositeOp&>(*op).expand(inputs));
}

FixedGraph graph_at_sizes(const model::ModelGraph& graph, int variant, const model::Sizes& sizes) {
  NBLA_REQUIRE(variant >= 0 && variant < std::ssize(graph.variants), "there is no variant {}", variant);
  NBLA_REQUIRE(sizes.size() == graph.free_sizes.size(), "the model has {} free sizes, got {}",
               graph.free_sizes.size(), sizes.size());
  const model::Variant& chosen = graph.variants[variant];
  const model::Segmentation segmentation(chosen);
  NBLA_REQUIRE(!segmentation.reads_values(), "some of its shapes depend on values");
  std::vector<TensorType> inputs;
  for (const model::Port& port : graph.inputs) inputs.push_back({port.shape_at(sizes), port.dtype});
  for (const TensorType& input : inputs) input.shape.validate();
  NodeLister lister;
  try {
    model::Binding binding(chosen);
    binding.emit(segmentation.segments[0], sizes, [&](const OpInfo& op, const Arguments& arguments) {
      return lister.source(op, arguments, model::source_type(op, arguments, inputs, graph.arrays));
    });
    Values results;
    for (const model::NodeOutput result : chosen.results) results.push_back(binding.value_of(result));
    return lister.finish(results);
  } catch (const model::FailedGuard& guard) {
    NBLA_FAIL("{}", chosen.reasons[guard.reason]);
  }
}

}  // namespace nbla::python
