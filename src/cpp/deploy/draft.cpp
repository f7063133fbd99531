#include "deploy/draft.hpp"

#include <map>
#include <unordered_set>

#include "deploy/constants.hpp"
#include "deploy/format.hpp"
#include "graph/walk.hpp"
#include "io/checksum.hpp"
#include "io/npy.hpp"
#include "ops/base/seed.hpp"
#include "schema/control.hpp"
#include "schema/shape.hpp"

namespace nbla::deploy {

using io::bytes_of;

// Follows a forward pass, and notes what each array holds.
class Draft::Recorder {
 public:
  Recorder(Draft& draft, int64_t batch_size) : graph{batch_size}, draft_(draft) {}

  Graph graph;
  std::vector<Port> inputs, outputs;

  void run(const NamedVariables& given, const NamedVariables& wanted) {
    for (const auto& [name, variable] : given) add_input(name, *variable);
    const auto is_computed = [&](const CgVariable* x) {
      return x && !input_slots_.contains(x->variable().get());
    };
    graph::Variables roots;
    for (const auto& [name, variable] : wanted) {
      if (is_computed(variable.get())) roots.push_back(variable);
    }
    const graph::Walk order =
        graph::walk(roots, [&](const CgFunction& node, int input) { return is_computed(node.input(input)); });
    for (const CgFunctionPtr& node : order.nodes) {
      node->refresh();
      blaming(node->op()->info().function_name, [&] { add_function(*node); });
    }
    for (const auto& [name, variable] : wanted) add_output(name, *variable);
    declare_indices();
  }

 private:
  // A value, and an array that shows it. Those of one buffer differ in shape alone.
  struct Shown {
    const NdArray* array;
    Operand value;
  };
  struct Facts {
    Types types;
    bool is_value_shaped;  // it, or something that it comes from
  };

  static const NdArray& data_of(const CgVariable& variable) { return *variable.variable()->data(); }
  const TensorType& type_of(Operand value) const { return facts_[value.node].types[value.output]; }

  Operand add(Node node, Types types, bool is_value_shaped = false) {
    for (const Operand input : node.inputs) is_value_shaped |= input && facts_[input.node].is_value_shaped;
    graph.nodes.push_back(std::move(node));
    facts_.push_back({std::move(types), is_value_shaped});
    return {static_cast<int>(facts_.size()) - 1, 0};
  }

  Operand add(const Op& op, std::vector<Operand> operands) {
    Values values;
    for (const Operand operand : operands)
      values.push_back(operand ? placeholder(type_of(operand)) : Value());
    return add({op.info(), op.arguments(), std::move(operands)}, checked_infer(op, values));
  }

  void add_input(const std::string& name, const CgVariable& variable) {
    const NdArray& array = data_of(variable);
    NBLA_REQUIRE(!held_.contains(array.buffer().get()), "the input '{}' shares its data with another", name);
    write(array, add({input_op, {std::ssize(inputs)}}, {{array.shape(), array.dtype()}}));
    inputs.push_back({name, array.dtype(), array.shape()});
    input_slots_.insert(variable.variable().get());
  }

  void add_output(const std::string& name, const CgVariable& variable) {
    const Operand value = graph.results.emplace_back(read(variable, std::nullopt));
    const auto& [shape, dtype] = type_of(value);
    outputs.push_back(
        {name, dtype, facts_[value.node].is_value_shaped ? Shape(shape.ndim(), Port::unknown) : shape});
  }

  // A float32 input that serves only as indices becomes int64, since float32 would round those above 2^24.
  void declare_indices() {
    std::vector<bool> as_index(graph.nodes.size()), as_number(graph.nodes.size());
    for (const Operand result : graph.results) as_number[result.node] = true;
    for (size_t i = graph.nodes.size(); i-- > 0;) {
      const OpInfo* op = graph.nodes[i].op;
      const bool is_index = as_index[i] && !as_number[i];
      const bool takes_index =
          op == &schema::Reshape::schema_info
              ? is_index
              : op == &schema::Cast::schema_info && facts_[i].types[0].dtype == DType::int64;
      for (const Operand input : graph.nodes[i].inputs) {
        if (input) (takes_index ? as_index : as_number)[input.node] = true;
      }
      if (op == &input_op && is_index && inputs[i].dtype == DType::float32) inputs[i].dtype = DType::int64;
    }
  }

  void add_function(const CgFunction& node) {
    const Op& op = *node.op();
    NBLA_REQUIRE(!node.opaque(), "{} runs outside the library, so it cannot be compiled", op.label());
    const bool is_constant = node.input_count() > 0 && node.input(0) && !is_held(*node.input(0));
    if (is_constant && node.is_alias()) return;
    NBLA_REQUIRE(!is_constant || !op.as<schema::Assign>(),
                 "a compiled model keeps no state from run to run. Make the state an input and an output");

    std::vector<Operand> operands;
    for (int i = 0; i < node.input_count(); ++i) {
      if (i == node.visible_inputs())
        write(data_of(*node.input(i)), add({key_op, {seed_of(op)}}, {{{2}, DType::int64}}));
      if (node.input(i)) operands.push_back(read(*node.input(i), node.input_dtype(i)));
      if (!node.connected_input(i)) operands.emplace_back();
    }
    const int number = (op.kind() == Op::Kind::value_shaped ? add_value_shaped(node, std::move(operands))
                                                            : add(op, std::move(operands)))
                           .node;
    if (node.is_alias()) {
      const NdArray& array = *node.output_slot(0)->data();
      return held_.at(array.buffer().get()).push_back({&array, {number, 0}});
    }
    for (int i = 0; i < node.output_count(); ++i) {
      const NdArray& array = *node.output_slot(i)->data();
      NBLA_REQUIRE(!stored_buffers_.contains(array.buffer().get()),
                   "its result is read before it is computed, but a compiled model keeps no state");
      if (!input_slots_.contains(node.output_slot(i).get())) write(array, {number, i});
    }
    for (const auto [input, output] : node.updates()) {
      if (node.input(input)) write(data_of(*node.input(input)), {number, output});
    }
  }

  Operand add_value_shaped(const CgFunction& node, std::vector<Operand> operands) {
    Types types;
    for (const Value& output : node.output_types()) types.push_back(output.type());
    return add({node.op()->info(), node.op()->arguments(), std::move(operands)}, std::move(types), true);
  }

  bool is_held(const CgVariable& variable) const { return held_.contains(data_of(variable).buffer().get()); }

  void write(const NdArray& array, Operand value) { held_[array.buffer().get()] = {{&array, value}}; }

  // With no dtype, in the array's own.
  Operand read(const CgVariable& variable, std::optional<DType> dtype) {
    const NdArray& array = data_of(variable);
    if (!is_held(variable)) return store(array, dtype.value_or(array.dtype()));
    const std::vector<Shown>& shown = held_.at(array.buffer().get());
    const auto same = std::ranges::find(shown, &array, &Shown::array);
    Operand value = same == shown.end() ? shown[0].value : same->value;
    if (same == shown.end()) {
      NBLA_REQUIRE(!array.is_window() && !shown[0].array->is_window(),
                   "a variable that is a window of a computed array cannot be compiled; use a slice");
      value = add(*schema::Reshape{.shape = array.shape(), .inplace = false}.make(), {value});
    }
    if (!dtype || *dtype == type_of(value).dtype) return value;
    return add(*schema::Cast{.dtype = static_cast<int64_t>(*dtype)}.make(), {value});
  }

  Operand store(const NdArray& array, DType dtype) {
    Operand& value = stored_[{&array, dtype}];
    if (value) return value;
    const SyncedArray& buffer = *array.buffer();
    NBLA_REQUIRE(buffer.zeroing() || !buffer.holds_nothing() || array.shape().count() == 0,
                 "a variable of shape {} has no values, and is not among the inputs", array.shape());
    stored_buffers_.insert(&buffer);
    const TensorType type{array.shape(), dtype};
    const Tensor values = without_repeats(array.read(dtype));
    if (std::optional<Ramp> ramp = Ramp::of(values)) {
      ramp->type = type;
      return value = add({ramp_op, ramp->arguments()}, {type});
    }
    return value =
               add({array_op, {draft_.add_array(values), IntList(type.shape), static_cast<int64_t>(dtype)}},
                   {type});
  }

  Draft& draft_;
  std::vector<Facts> facts_;  // of each node
  std::unordered_set<const Variable*> input_slots_;
  std::unordered_map<const SyncedArray*, std::vector<Shown>> held_;
  std::map<std::pair<const NdArray*, DType>, Operand> stored_;
  std::unordered_set<const SyncedArray*> stored_buffers_;
};

int64_t Draft::add_array(Tensor array) {
  const StoredArray stored{{array.shape, array.dtype}, io::checksum(bytes_of(array))};
  for (auto [entry, last] = arrays_by_checksum_.equal_range(stored.checksum); entry != last; ++entry) {
    const int64_t index = entry->second;
    if (description_.arrays[index].type == stored.type && bytes_of(arrays_[index]) == bytes_of(array))
      return index;
  }
  description_.arrays.push_back(stored);
  arrays_.push_back(std::move(array));
  return arrays_by_checksum_.emplace(stored.checksum, std::ssize(arrays_) - 1)->second;
}

void Draft::merge_ports(std::vector<Port>& known, const std::vector<Port>& found, int64_t batch_size) const {
  const auto agree = [](const Port& a, const Port& b) {
    return a.name == b.name && a.dtype == b.dtype && a.shape.ndim() == b.shape.ndim();
  };
  NBLA_REQUIRE(std::ranges::equal(known, found, agree),
               "for the batch size {}, the inputs or outputs have other names, dtypes or ranks", batch_size);
  const std::vector<Graph>& earlier = description_.graphs;
  for (size_t i = 0; i < known.size(); ++i) {
    for (int axis = 0; axis < known[i].shape.ndim(); ++axis) {
      int64_t& size = known[i].shape[axis];
      const bool was_batch = size == Port::batch || (earlier.size() == 1 && size == earlier[0].batch_size);
      if (size != found[i].shape[axis])
        size = was_batch && found[i].shape[axis] == batch_size ? Port::batch : Port::unknown;
    }
  }
}

void Draft::add(int64_t batch_size, const NamedVariables& inputs, const NamedVariables& outputs) {
  NBLA_REQUIRE(batch_size >= 1, "the batch size must be at least 1, got {}", batch_size);
  NBLA_REQUIRE(!outputs.empty(), "a model must have an output");
  Recorder recorder(*this, batch_size);
  recorder.run(inputs, outputs);
  if (description_.graphs.empty()) {
    description_.inputs = recorder.inputs;
    description_.outputs = recorder.outputs;
  }
  merge_ports(description_.inputs, recorder.inputs, batch_size);
  merge_ports(description_.outputs, recorder.outputs, batch_size);
  for (const Port& input : description_.inputs) {
    NBLA_REQUIRE(!input.shape.contains(Port::unknown),
                 "each size of the input '{}' must be fixed or be the batch size", input.name);
  }
  description_.graphs.push_back(std::move(recorder.graph));
}

// A builder may leave out a step that a small size makes idle, such as a broadcast from 1 to 1.
void Draft::free_batch_size() {
  constexpr size_t witnesses = 3, most_exceptions = 2;
  const std::vector<Graph>& graphs = description_.graphs;
  NBLA_REQUIRE(graphs.size() >= witnesses, "a free batch size takes {} graphs", witnesses);
  Graph general = line_through(graphs[0], graphs[1]);
  std::vector<Graph> kept;
  for (size_t i = 0; i < graphs.size(); ++i) {
    const std::string fault = difference(general, graphs[i]);
    if (fault.empty()) continue;
    NBLA_REQUIRE(i >= witnesses && kept.size() < most_exceptions, "for the batch size {}, {}",
                 graphs[i].batch_size, fault);
    kept.push_back(graphs[i]);
  }
  kept.push_back(std::move(general));
  description_.graphs = std::move(kept);
}

Draft::Contents Draft::contents() const {
  NBLA_REQUIRE(description_.graphs.size() == 1 || description_.has_batch_axis(),
               "the graph depends on the batch size, but no input has an axis of that size");
  Description description = description_;
  std::vector<Tensor> arrays;
  for (StoredArray& stored : description.arrays) {
    const Tensor& array = arrays.emplace_back(in_narrowest_dtype(arrays_[arrays.size()]));
    stored = {{array.shape, array.dtype}, io::checksum(bytes_of(array))};
  }
  return {encode(description), arrays};
}

}  // namespace nbla::deploy
