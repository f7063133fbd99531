// A custom op is a kernel op whose description is made at run time. Its gradient rule builds a small graph
// over variables without values; emitting that graph's ops makes it a rule like any other.
#include "nbla/custom_op.hpp"

#include "api/symbolic_scope.hpp"
#include "core/thread_pool.hpp"
#include "graph/walk.hpp"
#include "ops/base/expressions.hpp"

namespace nbla {
namespace {

using namespace ops;

struct Registration : OpInfo {
  OpDefinition definition;
  vector<InputInfo> input_table = {};
  vector<ArgumentInfo> argument_table = {};
};

vector<Shape_t> shapes_of(const auto& arrays, auto shape) {
  vector<Shape_t> shapes;
  for (const auto& array : arrays) shapes.push_back(std::invoke(shape, array));
  return shapes;
}

// The graph that a rule gives for the wanted gradients.
class RuleGraph {
 public:
  RuleGraph(const Op& op, const OpDefinition& definition, const GradQuery& query)
      : leaves_(op, query.inputs), output_count_(definition.outputs) {
    const api::SymbolicScope symbolic;
    gradients_ = definition.grad(leaves_);
    NBLA_REQUIRE(std::ssize(gradients_) == query.inputs.size(),
                 "grad must give a gradient or nullptr for each of the {} inputs, got {}",
                 query.inputs.size(), gradients_.size());
    graph::Variables roots;
    for (int i = 0; i < query.inputs.size(); ++i) {
      if (!query.wants(i)) gradients_[i] = nullptr;
      if (!gradients_[i]) continue;
      Shape joined = query.inputs[i].shape();
      NBLA_REQUIRE(broadcast_into(joined, gradients_[i]->shape()) && joined == gradients_[i]->shape(),
                   "the gradient of {} must have shape {}, or one that it broadcasts to, got {}",
                   definition.inputs[i], query.inputs[i].shape(), gradients_[i]->shape());
      roots.push_back(gradients_[i]);
      used_.insert(gradients_[i].get());
    }
    nodes_ = graph::walk(roots).nodes;
    for (const CgFunctionPtr& node : nodes_) {
      NBLA_REQUIRE(!node->op()->info().random, "grad cannot use {}, which is random", node->op()->label());
      for (int i = 0; i < node->input_count(); ++i) used_.insert(node->input(i));
    }
  }

  Reads reads() const {
    Reads reads;
    for (int i = 0; i < std::ssize(gradients_); ++i) {
      if (is_used(leaves_.input(i))) reads = reads | Reads::input(i);
    }
    for (int i = 0; i < output_count_; ++i) {
      if (is_used(leaves_.output(i))) reads = reads | Reads::output(i);
    }
    return reads;
  }

  void emit_into(Grad& g) {
    for (int i = 0; i < std::ssize(gradients_); ++i) {
      if (is_used(leaves_.input(i))) values_[leaves_.input(i)->variable().get()] = g.input(i);
    }
    for (int i = 0; i < output_count_; ++i) {
      if (is_used(leaves_.output(i))) values_[leaves_.output(i)->variable().get()] = g.output(i);
      if (is_used(leaves_.dy(i))) values_[leaves_.dy(i)->variable().get()] = g.dy(i);
    }
    for (const CgFunctionPtr& node : nodes_) {
      Values inputs;
      for (int i = 0; i < node->input_count(); ++i)
        inputs.push_back(node->input(i) ? value_of(*node->input(i), node->input_dtype(i)) : Value());
      const Values outputs = node->evaluate(std::move(inputs));
      for (int i = 0; i < outputs.size(); ++i) values_[node->output_slot(i).get()] = outputs[i];
    }
    for (int i = 0; i < std::ssize(gradients_); ++i) {
      if (gradients_[i]) g.add(i, value_of(*gradients_[i], DType::float32));
    }
  }

 private:
  bool is_used(const CgVariablePtr& leaf) const { return used_.contains(leaf.get()); }

  Value value_of(const CgVariable& variable, std::optional<DType> dtype) const {
    const auto found = values_.find(variable.variable().get());
    NBLA_REQUIRE(found != values_.end(),
                 "grad reads a variable of shape {} that is not the op's own. Make it an input of the op.",
                 variable.shape());
    return dtype ? cast(found->second, *dtype) : found->second;
  }

  OpGradient leaves_;
  int output_count_;
  vector<CgVariablePtr> gradients_;
  vector<CgFunctionPtr> nodes_;
  unordered_set<const CgVariable*> used_;
  unordered_map<const Variable*, Value> values_;
};

class RegisteredOp final : public KernelOp {
 public:
  static OpPtr make(const OpInfo& info, const Arguments& arguments) {
    return make_shared<RegisteredOp>(static_cast<const Registration&>(info), arguments);
  }

  // The arguments lie in a list like that of the defaults, which the table's offsets were taken from.
  RegisteredOp(const Registration& info, const Arguments& arguments) : info_(info) {
    for (const auto& [name, initial] : info.definition.arguments) arguments_.push_back(initial);
    write_arguments(info.arguments, arguments, arguments_.data());
  }

  const OpInfo& info() const override { return info_; }
  const void* argument_struct() const override { return arguments_.data(); }

  Types infer(const Values& in) const override {
    const OpDefinition& definition = info_.definition;
    if (!definition.shapes) {
      for (int i = 1; i < in.size(); ++i) {
        NBLA_REQUIRE(in[i].shape() == in[0].shape(), "{} must have the shape {} of {}, got {}",
                     definition.inputs[i], in[0].shape(), definition.inputs[0], in[i].shape());
      }
      return Types(definition.outputs, {in[0].shape()});
    }
    Types types;
    for (const Shape_t& shape : definition.shapes({*this, shapes_of(in, &Value::shape)}))
      types.push_back({shape});
    NBLA_REQUIRE(types.size() == definition.outputs,
                 "shapes must give one for each of the {} outputs, got {}", definition.outputs, types.size());
    return types;
  }

  void run(const Call& call) const override { info_.definition.forward({*this, call}); }

  Reads grad_reads(const GradQuery& query) const override {
    return blaming(info_.function_name, [&] { return RuleGraph(*this, info_.definition, query).reads(); });
  }
  void grad(Grad& g) const override { RuleGraph(*this, info_.definition, g).emit_into(g); }

 private:
  const Registration& info_;
  Arguments arguments_;
};

void check(const OpDefinition& definition) {
  NBLA_REQUIRE(!definition.name.empty(), "a custom op needs a name");
  blaming(definition.name.c_str(), [&] {
    NBLA_REQUIRE(definition.forward, "a custom op needs a forward function");
    NBLA_REQUIRE(!definition.inputs.empty() && definition.outputs > 0,
                 "a custom op needs an input and an output");
    vector<string> names = definition.inputs;
    for (const auto& [name, initial] : definition.arguments) names.push_back(name);
    for (const string& name : names)
      NBLA_REQUIRE(std::ranges::count(names, name) == 1, "two inputs or arguments are named '{}'", name);
  });
}

void describe(Registration& info) {
  const OpDefinition& definition = info.definition;
  for (const string& name : definition.inputs) info.input_table.push_back({name.c_str()});
  for (const auto& [name, initial] : definition.arguments) {
    const char* const value =
        std::visit([](const auto& x) { return reinterpret_cast<const char*>(&x); }, initial);
    const size_t within = value - reinterpret_cast<const char*>(&initial);
    info.argument_table.push_back({name.c_str(), static_cast<ArgumentType>(initial.index()),
                                   info.argument_table.size() * sizeof(Argument) + within, nullptr});
  }
  static_cast<OpInfo&>(info) = {.class_name = definition.name.c_str(),
                                .function_name = definition.name.c_str(),
                                .inputs = info.input_table,
                                .arguments = info.argument_table,
                                .outputs = definition.outputs,
                                .no_gradient = !definition.grad,
                                .make = RegisteredOp::make};
}

int position_of(const OpInfo& info, const string& argument) {
  const auto found = std::ranges::find(info.arguments, argument, &ArgumentInfo::name);
  NBLA_REQUIRE(found != info.arguments.end(), "there is no argument named '{}'", argument);
  return static_cast<int>(found - info.arguments.begin());
}

const View& operand(const auto& views, int index, const char* kind) {
  NBLA_REQUIRE(index >= 0 && index < views.size(), "forward asks for {} {}, but there are {}", kind, index,
               views.size());
  return views[index];
}

}  // namespace

OpArgument OpQuery::find(const string& name) const { return op_.arguments()[position_of(op_.info(), name)]; }

OpCall::OpCall(const Op& op, const Call& call) : OpQuery(op, shapes_of(call.in, &View::shape)), call_(call) {}

const float* OpCall::input(int index) const { return operand(call_.in, index, "input").data(); }
float* OpCall::output(int index) const { return operand(call_.out, index, "output").data(); }
Shape_t OpCall::output_shape(int index) const { return operand(call_.out, index, "output").shape; }
Size_t OpCall::output_size(int index) const { return operand(call_.out, index, "output").shape.count(); }

OpGradient::OpGradient(const Op& op, const Values& inputs) : OpQuery(op, shapes_of(inputs, &Value::shape)) {
  for (const Value& input : inputs) inputs_.push_back(make_shared<CgVariable>(input.shape()));
  for (const TensorType& type : op.infer(inputs)) {
    outputs_.push_back(make_shared<CgVariable>(type.shape));
    dys_.push_back(make_shared<CgVariable>(type.shape));
  }
}

CustomOp::CustomOp(OpDefinition definition) {
  check(definition);
  auto info = std::make_unique<Registration>(Registration{{"", ""}, std::move(definition)});
  describe(*info);
  register_op(*info);
  definition_ = &info.release()->definition;
}

OpOutputs CustomOp::operator()(const vector<CgVariablePtr>& inputs, const OpArguments& arguments) const {
  const OpInfo& info = find_op(definition_->name);
  return blaming(info.function_name, [&] {
    Arguments values;
    for (const auto& [name, initial] : definition_->arguments) values.push_back(initial);
    for (const auto& [name, given] : arguments) {
      Argument& value = values[position_of(info, name)];
      const bool widens = std::holds_alternative<double>(value) && std::holds_alternative<int64_t>(given);
      value = widens ? Argument(static_cast<double>(std::get<int64_t>(given))) : given;
    }
    return api::call(info.class_name, nullptr, inputs, values);
  });
}

void parallel_for(Size_t count, Size_t item_cost, const std::function<void(Size_t, Size_t)>& body) {
  core::parallel_for(count, item_cost, body);
}

}  // namespace nbla
