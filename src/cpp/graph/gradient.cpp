#include "graph/gradient.hpp"

#include <unordered_map>

#include "graph/walk.hpp"
#include "ops/base/expressions.hpp"
#include "schema/control.hpp"
#include "schema/shape.hpp"

namespace nbla::graph {
namespace {

struct GraphValue : ValueNode {
  CgVariablePtr variable;
};

Value to_value(CgVariablePtr variable, DType dtype) {
  auto node = std::make_shared<GraphValue>();
  node->type = {variable->shape(), dtype};
  node->variable = std::move(variable);
  return Value(std::move(node));
}

CgVariablePtr to_variable(const Value& value) {
  return value ? static_cast<const GraphValue*>(value.node())->variable : nullptr;
}

class GraphBuilder final : public Builder {
 public:
  explicit GraphBuilder(const Connect& connect) : connect_(connect) {}

  bool differentiable() const override { return true; }

  Values apply(const OpPtr& op, const Values& inputs) override {
    Variables variables;
    for (const Value& input : inputs) variables.push_back(to_variable(input));
    const Types types = checked_infer(*op, inputs);
    const Variables outputs = connect_(op, variables);
    Values values;
    for (int i = 0; i < outputs.size(); ++i) values.push_back(to_value(outputs[i], types[i].dtype));
    return values;
  }

 private:
  const Connect& connect_;
};

class Differentiation {
 public:
  Differentiation(const Variables& inputs, const CustomRule& custom_rule) : custom_rule_(custom_rule) {
    for (const CgVariablePtr& input : inputs) totals_[input->variable().get()];
  }

  void run(const Variables& outputs, const Variables& seeds) {
    // Shapes and need_grad may have been set since the last forward pass.
    for (const CgFunctionPtr& node : walk(outputs).nodes) node->refresh();
    const Walk order = walk(outputs, Follow::gradients);
    for (const CgFunctionPtr& node : order.nodes) {
      if (wanted(*node).contains(true)) leads_to_input_.insert(node.get());
    }
    for (int i = 0; i < outputs.size(); ++i) {
      NBLA_REQUIRE(seeds[i]->shape() == outputs[i]->shape(),
                   "grad: grad_outputs[{}] must have shape {}, got {}", i, outputs[i]->shape(),
                   seeds[i]->shape());
      const Value seed = emit(schema::After{}, floats(seeds[i]), floats(outputs[i]));
      to_variable(seed)->set_need_grad(seeds[i]->need_grad());
      add(*outputs[i], seed);
    }
    for (auto node = order.nodes.rbegin(); node != order.nodes.rend(); ++node) {
      blaming((*node)->op()->info().function_name, [&] { pull_back(*node); });
    }
  }

  CgVariablePtr result(const CgVariable& input) {
    const Value& total = totals_[input.variable().get()];
    return to_variable(total ? emit(schema::Identity{}, total) : constant(input.shape(), 0));
  }

 private:
  // Nodes convert what they read, so it does not matter what dtype a variable has now.
  static Value floats(const CgVariablePtr& variable) { return to_value(variable, DType::float32); }

  Flags wanted(const CgFunction& node) const {
    Flags flags = node.wanted_gradients();
    for (int i = 0; i < flags.size(); ++i) {
      const CgVariable* x = node.input(i);
      flags[i] =
          flags[i] && (totals_.contains(x->variable().get()) ||
                       (x->parent() && leads_to_input_.find(x->parent().get()) != PointerIndex::absent));
    }
    return flags;
  }

  void add(const CgVariable& variable, const Value& gradient) {
    if (variable.parent()) return accumulate(pending_[variable.variable().get()], gradient);
    add_to_total(*variable.variable(), gradient);
  }

  void add_to_total(const Variable& slot, const Value& gradient) {
    if (const auto total = totals_.find(&slot); total != totals_.end()) accumulate(total->second, gradient);
  }

  void pull_back(const CgFunctionPtr& node) {
    Values dys;
    for (int i = 0; i < node->output_count(); ++i) {
      dys.push_back(std::exchange(pending_[node->output_slot(i).get()], {}));
      if (dys.back()) add_to_total(*node->output_slot(i), dys.back());
    }
    const Flags flags = wanted(*node);
    if (!flags.contains(true) || std::ranges::none_of(dys, &Value::operator bool)) return;

    GradQuery query{{}, flags};
    for (int i = 0; i < node->input_count(); ++i) {
      query.inputs.push_back(
          node->input(i) ? to_value(node->connected_input(i), node->input_types()[i].dtype()) : Value());
    }
    Values outputs;
    for (int i = 0; i < node->output_count(); ++i)
      outputs.push_back(to_value(node->output(i), node->output_types()[i].dtype()));
    Grad g(std::move(query), std::move(outputs), node->reads(flags), std::move(dys));
    const bool is_custom = custom_rule_.exists && custom_rule_.exists(node);
    is_custom ? apply_custom_rule(node, g) : node->op()->grad(g);
    for (int i = 0; i < node->input_count(); ++i) {
      if (g.results()[i]) add(*node->input(i), g.results()[i]);
    }
  }

  void apply_custom_rule(const CgFunctionPtr& node, Grad& g) const {
    Variables dys;
    for (int i = 0; i < node->visible_outputs(); ++i) dys.push_back(to_variable(g.dy(i)));
    const Variables gradients = custom_rule_.apply(node, dys);
    const CgVariablePtr* next = gradients.begin();
    for (int i = 0; i < node->input_count() && next != gradients.end(); ++i) {
      if (!node->connected_input(i)) continue;
      const CgVariablePtr& gradient = *next++;
      if (!gradient || !g.wants(i)) continue;
      Shape stretched = gradient->shape();
      NBLA_REQUIRE(
          broadcast_into(stretched, g.input_shape(i)) && stretched.count() == g.input_shape(i).count(),
          "the rule for {} must give input {} a gradient of shape {}, got {}", node->op()->label(), i,
          g.input_shape(i), gradient->shape());
      g.add(i, floats(gradient));
    }
  }

  const CustomRule& custom_rule_;
  PointerIndex leads_to_input_;
  std::unordered_map<const Variable*, Value> pending_;  // of outputs whose node has not had its turn
  std::unordered_map<const Variable*, Value> totals_;   // of the inputs that were asked for
};

}  // namespace

Variables gradient(const Variables& outputs, const Variables& seeds, const Variables& inputs,
                   const Connect& connect, const CustomRule& custom_rule) {
  GraphBuilder builder(connect);
  const Builder::Scope scope(builder);
  Differentiation differentiation(inputs, custom_rule);
  differentiation.run(outputs, seeds);
  Variables results;
  for (const CgVariablePtr& input : inputs) results.push_back(differentiation.result(*input));
  return results;
}

}  // namespace nbla::graph
