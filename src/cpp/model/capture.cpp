#include "model/capture.hpp"

#include <map>
#include <unordered_set>

#include "core/spill.hpp"
#include "graph/walk.hpp"
#include "io/checksum.hpp"
#include "io/npy.hpp"
#include "model/binding.hpp"
#include "model/constants.hpp"
#include "ops/base/seed.hpp"
#include "ops/base/wide.hpp"
#include "ops/levels.hpp"
#include "schema/arithmetic.hpp"
#include "schema/control.hpp"
#include "schema/norms.hpp"
#include "schema/reduction.hpp"
#include "schema/shape.hpp"

namespace nbla::model {

using io::bytes_of;

// Follows a forward pass, and notes what each array holds.
class Capture::Recorder {
 public:
  Recorder(Capture& capture, const CapturedProgram& program) : capture_(capture), program_(program) {}

  Variant graph;
  std::vector<Port> inputs, outputs;
  std::vector<const void*> origins;

  void run() {
    graph.terms = program_.terms;
    graph.reasons = program_.reasons;
    is_resolved_.resize(graph.terms.size());
    for (const auto& [name, variable] : program_.inputs) add_input(name, *variable);
    // Elements come first, so that a branch follows the guard that chooses it.
    for (int term = 0; term < std::ssize(graph.terms); ++term) {
      if (graph.terms[term].operation == Operation::element) resolve(term);
    }
    graph::Variables roots;
    for (const auto& [name, variable] : program_.outputs) roots.push_back(variable);
    add_functions_behind(roots);
    for (const auto& [name, variable] : program_.outputs) add_output(name, *variable);
    for (int term = 0; term < std::ssize(graph.terms); ++term) resolve(term);  // for the guards
    declare_indices();
  }

 private:
  // The value that an array holds. Arrays over one buffer differ in shape alone.
  struct Content {
    const NdArray* array;
    NodeOutput value;
  };

  static const NdArray& data_of(const CgVariable& variable) { return *variable.variable()->data(); }
  const TensorType& type_of(NodeOutput value) const { return types_[value.node][value.output]; }

  void add_functions_behind(const graph::Variables& variables) {
    const auto is_pending = [&](const CgVariable* x) {
      return x && x->parent() && !input_slots_.contains(x->variable().get()) &&
             !done_.contains(x->parent().get());
    };
    graph::Variables roots;
    for (const CgVariablePtr& x : variables) {
      if (is_pending(x.get())) roots.push_back(x);
    }
    const graph::Walk order =
        graph::walk(roots, [&](const CgFunction& node, int input) { return is_pending(node.input(input)); });
    for (const CgFunctionPtr& node : order.nodes) {
      if (done_.contains(node.get())) continue;
      const std::vector<SizedNumber> sized = resolved(program_.sized_arguments, node.get());
      done_.insert(node.get());
      node->refresh();
      blaming(node->op()->info().function_name, [&] { add_function(*node, sized); });
    }
  }

  // Makes the terms of an expression measure nodes, which are recorded first if need be.
  void resolve(int root) {
    constexpr int deepest = 500;
    NBLA_REQUIRE(++depth_ <= deepest,
                 "its sizes follow from each other in a circle, or through over {} values "
                 "that nothing else reads",
                 deepest);
    for (std::vector<int64_t> pending{root}; !pending.empty();) {
      const int64_t index = pending.back();
      pending.pop_back();
      if (is_resolved_[index]) continue;
      const Term& term = program_.terms[index];
      if (term.combines()) pending.insert(pending.end(), {term.first, term.second});
      if (term.reads_node()) {
        add_functions_behind({program_.measured[term.first]});
        const NodeOutput value = read(*program_.measured[term.first], std::nullopt);
        graph.terms[index] = {term.operation, value.node, value.output, term.third};
      }
      is_resolved_[index] = true;
    }
    --depth_;
  }

  template <class Key>
  std::vector<SizedNumber> resolved(const std::unordered_map<const Key*, std::vector<SizedNumber>>& known,
                                    const Key* key) {
    const auto found = known.find(key);
    if (found == known.end()) return {};
    for (const SizedNumber& number : found->second) resolve(number.term);
    return found->second;
  }

  NodeOutput add(Node node, Types types) {
    graph.nodes.push_back(std::move(node));
    types_.push_back(std::move(types));
    origins.push_back(nullptr);
    return {static_cast<int>(types_.size()) - 1, 0};
  }

  NodeOutput add(const OpPtr& op, std::vector<NodeOutput> operands, std::vector<SizedNumber> sized = {}) {
    Values values;
    for (const NodeOutput operand : operands)
      values.push_back(operand ? placeholder(type_of(operand)) : Value());
    ShapeBuilder shapes;
    const Builder::Scope scope(shapes);
    Types types;
    for (const Value& output : emit_function(op, values)) types.push_back(output.type());
    return add({&op->info(), op->arguments(), std::move(operands), std::move(sized)}, std::move(types));
  }

  void add_input(const std::string& name, const CgVariable& variable) {
    const NdArray& array = data_of(variable);
    NBLA_REQUIRE(!held_.contains(array.buffer().get()), "the input '{}' shares its data with another", name);
    write(array, add({&input_op, {std::ssize(inputs)}}, {{array.shape(), array.dtype()}}));
    inputs.push_back({name, array.dtype(), array.shape()});
    input_slots_.insert(variable.variable().get());
  }

  void add_output(const std::string& name, const CgVariable& variable) {
    const NodeOutput value = graph.results.emplace_back(read(variable, std::nullopt));
    outputs.push_back({name, type_of(value).dtype, type_of(value).shape});
  }

  // A float32 input that serves only as indices becomes int64, since float32 would round those above 2^24.
  void declare_indices() {
    std::vector<bool> as_index(graph.nodes.size()), as_number(graph.nodes.size());
    for (const NodeOutput result : graph.results) as_number[result.node] = true;
    for (const Term& term : graph.terms) {
      if (term.operation == Operation::element) as_number[term.first] = true;
    }
    for (size_t i = graph.nodes.size(); i-- > 0;) {
      const Node& node = graph.nodes[i];
      const bool is_index = as_index[i] && !as_number[i];
      const bool makes_index = node.op == &schema::Cast::schema_info && types_[i][0].dtype == DType::int64;
      const OpPtr op = is_index && !is_source(*node.op) ? make_op(*node.op, node.arguments) : nullptr;
      for (int k = 0; k < std::ssize(node.inputs); ++k) {
        const bool takes_index = makes_index || (op && moves_input(*op, k));
        if (node.inputs[k]) (takes_index ? as_index : as_number)[node.inputs[k].node] = true;
      }
      if (node.op == &input_op && is_index && inputs[i].dtype == DType::float32)
        inputs[i].dtype = DType::int64;
    }
  }

  void add_function(const CgFunction& node, const std::vector<SizedNumber>& sized) {
    const Op& op = *node.op();
    if (op.as<schema::VATNoise>() && sized.empty()) return add_vat_noise(node);
    const bool is_strict = !capture_.takes_anything;
    NBLA_REQUIRE(!is_strict || !node.opaque(), "{} runs outside the library, so it cannot be compiled",
                 op.label());
    const bool is_constant = node.input_count() > 0 && node.input(0) && !is_held(*node.input(0));
    if (is_constant && node.is_alias() && sized.empty() && !follows_sizes(data_of(*node.input(0)))) return;
    NBLA_REQUIRE(!is_strict || !is_constant || !op.as<schema::Assign>(),
                 "a compiled model keeps no state from run to run. Make the state an input and an output");

    std::vector<NodeOutput> operands;
    for (int i = 0; i < node.input_count(); ++i) {
      if (i == node.visible_inputs())
        write(data_of(*node.input(i)), add({&key_op, {seed_of(op)}}, {{{2}, DType::int64}}));
      if (node.input(i)) operands.push_back(read_input(node, i));
      if (!node.connected_input(i)) operands.emplace_back();
    }
    const int number = (op.kind() == Op::Kind::value_shaped || node.opaque()
                            ? add_value_shaped(node, std::move(operands), sized)
                            : add(node.op(), std::move(operands), sized))
                           .node;
    origins[number] = &node;
    if (node.is_alias()) {
      const NdArray& array = *node.output_slot(0)->data();
      if (is_constant)
        reshaped_constants_[&array] = {number, 0};
      else
        held_.at(array.buffer().get()).push_back({&array, {number, 0}});
      return;
    }
    for (int i = 0; i < node.output_count(); ++i) {
      const NdArray& array = *node.output_slot(i)->data();
      NBLA_REQUIRE(!is_strict || !stored_buffers_.contains(array.buffer().get()),
                   "its result is read before it is computed, but a compiled model keeps no state");
      if (!input_slots_.contains(node.output_slot(i).get())) write(array, {number, i});
    }
    for (const auto [input, output] : node.updates()) {
      if (node.input(input)) write(data_of(*node.input(input)), {number, output});
    }
  }

  // Only its backward pass makes it opaque. y = eps x / sqrt(sum(x^2) + 1e-8), for each sample.
  void add_vat_noise(const CgFunction& node) {
    const auto& noise = *node.op()->as<schema::VATNoise>();
    const NodeOutput x = read(*node.input(0), DType::float32);
    const Shape shape = type_of(x).shape;
    const IntList axes = Shape(iota(shape.ndim())).slice(shape.axis(noise.base_axis), shape.ndim());
    NodeOutput y = add(schema::SumOver{.axes = axes}.make(), {add(schema::Mul2{}.make(), {x, x})});
    y = add(schema::PowScalar{.val = -0.5}.make(), {add(schema::AddScalar{.val = 1e-8}.make(), {y})});
    y = add(schema::Mul2{}.make(), {x, add(schema::MulScalar{.val = noise.eps}.make(), {y})});
    origins[y.node] = &node;
    if (!input_slots_.contains(node.output_slot(0).get())) write(*node.output_slot(0)->data(), y);
  }

  NodeOutput add_value_shaped(const CgFunction& node, std::vector<NodeOutput> operands,
                              std::vector<SizedNumber> sized) {
    Types types;
    for (const Value& output : node.output_types()) types.push_back(output.type());
    return add({&node.op()->info(), node.op()->arguments(), std::move(operands), std::move(sized)},
               std::move(types));
  }

  bool follows_sizes(const NdArray& constant) const {
    return program_.sized_leaves.contains(&constant) || reshaped_constants_.contains(&constant);
  }

  bool is_held(const CgVariable& variable) const { return held_.contains(data_of(variable).buffer().get()); }

  void write(const NdArray& array, NodeOutput value) { held_[array.buffer().get()] = {{&array, value}}; }

  NodeOutput read_input(const CgFunction& node, int index) {
    const NodeOutput value = read(*node.input(index), node.input_dtype(index));
    return node.input_dtype(index) ? value
                                   : converted(value, dtype_read(*node.op(), index, type_of(value).dtype));
  }

  // With no dtype, in the array's own.
  NodeOutput read(const CgVariable& variable, std::optional<DType> dtype) {
    const NdArray& array = data_of(variable);
    if (reshaped_constants_.contains(&array) && !is_held(variable))
      return converted(reshaped_constants_.at(&array), dtype);
    if (!is_held(variable) && ops::may_be_levels({array.shape(), array.dtype()}))
      return converted(store(array, array.dtype()), dtype);
    if (!is_held(variable)) return store(array, dtype.value_or(array.dtype()));
    const std::vector<Content>& contents = held_.at(array.buffer().get());
    const auto same = std::ranges::find(contents, &array, &Content::array);
    NodeOutput value = same == contents.end() ? contents[0].value : same->value;
    if (same == contents.end()) {
      NBLA_REQUIRE(!array.is_window() && !contents[0].array->is_window(),
                   "a variable that is a window of a computed array cannot be compiled; use a slice");
      value = add(schema::Reshape{.shape = array.shape(), .inplace = false}.make(), {value});
    }
    return converted(value, dtype);
  }

  NodeOutput converted(NodeOutput value, std::optional<DType> dtype) {
    if (!dtype || *dtype == type_of(value).dtype) return value;
    return add(schema::Cast{.dtype = static_cast<int64_t>(*dtype)}.make(), {value});
  }

  NodeOutput store(const NdArray& array, DType dtype) {
    NodeOutput& value = stored_[{&array, dtype}];
    if (value) return value;
    value = add_leaf(array, dtype);
    origins[value.node] = &array;
    return value;
  }

  NodeOutput add_leaf(const NdArray& array, DType dtype) {
    const SyncedArray& buffer = *array.buffer();
    const bool has_values = buffer.zeroing() || !buffer.holds_nothing() || array.shape().count() == 0;
    NBLA_REQUIRE(has_values || capture_.takes_anything,
                 "a variable of shape {} has no values, and is not among the inputs", array.shape());
    stored_buffers_.insert(&buffer);
    const TensorType type{array.shape(), dtype};
    if (!has_values) return add({&ramp_op, Ramp{type, 0, IntList(type.shape.ndim(), 0)}.arguments()}, {type});
    const Tensor values = without_repeats(array.read(dtype));
    std::vector<SizedNumber> sized = resolved(program_.sized_leaves, &array);
    for (SizedNumber& size : sized) size.argument = 1;  // the shape, of an array and of a ramp
    if (std::optional<Ramp> ramp = sized.empty() ? Ramp::of(values) : std::nullopt) {
      ramp->type = type;
      return add({&ramp_op, ramp->arguments()}, {type});
    }
    const Arguments arguments{capture_.add_array(values), IntList(type.shape), static_cast<int64_t>(dtype)};
    release_pages(values.storage);
    return add({&array_op, arguments, {}, std::move(sized)}, {type});
  }

  Capture& capture_;
  const CapturedProgram& program_;
  std::unordered_set<const CgFunction*> done_;
  std::vector<bool> is_resolved_;  // of each term
  int depth_ = 0;                  // of `resolve`
  std::unordered_map<const NdArray*, NodeOutput> reshaped_constants_;
  std::vector<Types> types_;  // of each node
  std::unordered_set<const Variable*> input_slots_;
  std::unordered_map<const SyncedArray*, std::vector<Content>> held_;
  std::map<std::pair<const NdArray*, DType>, NodeOutput> stored_;
  std::unordered_set<const SyncedArray*> stored_buffers_;
};

int64_t Capture::add_array(Tensor array) {
  // The middle of a large array tells it from others well enough, and leaves most of a spilled one unread.
  constexpr size_t sample_bytes = 64 << 10;
  const std::string_view bytes = bytes_of(array);
  const size_t sample_start = (std::max(bytes.size(), sample_bytes) - sample_bytes) / 2;
  const StoredArray stored{{array.shape, array.dtype},
                           io::checksum(bytes.substr(sample_start, sample_bytes))};
  for (auto [entry, last] = arrays_by_checksum_.equal_range(stored.checksum); entry != last; ++entry) {
    const int64_t index = entry->second;
    const std::string_view known = bytes_of(arrays[index]);
    const bool is_same =
        graph.arrays[index].type == stored.type && (known.data() == bytes.data() || known == bytes);
    release_pages(arrays[index].storage);
    if (is_same) return index;
  }
  graph.arrays.push_back(stored);
  arrays.push_back(std::move(array));
  return arrays_by_checksum_.emplace(stored.checksum, std::ssize(arrays) - 1)->second;
}

void Capture::add_variant(const CapturedProgram& program) {
  NBLA_REQUIRE(!program.outputs.empty(), "a model must have an output");
  Recorder recorder(*this, program);
  recorder.run();
  recorder.graph.schedule_terms(static_cast<int>(graph.free_sizes.size()));
  if (graph.variants.empty()) {
    graph.inputs = recorder.inputs;
    graph.outputs = recorder.outputs;
  }
  const auto agree = [](const Port& a, const Port& b) {
    return a.name == b.name && a.dtype == b.dtype && a.shape.ndim() == b.shape.ndim();
  };
  NBLA_REQUIRE(std::ranges::equal(graph.inputs, recorder.inputs, agree) &&
                   std::ranges::equal(graph.outputs, recorder.outputs, agree),
               "the inputs or outputs have other names, dtypes or ranks than at other sizes");
  graph.variants.push_back(std::move(recorder.graph));
  origins = std::move(recorder.origins);
}

Capture::Trial Capture::try_sizes(int variant, const Sizes& sizes) const {
  std::vector<TensorType> inputs;
  for (const Port& port : graph.inputs) inputs.push_back({port.shape_at(sizes), port.dtype});
  for (const TensorType& input : inputs) input.shape.validate();
  ShapeBuilder shapes;
  const Builder::Scope scope(shapes);
  try {
    const Segment first = std::move(Segmentation(graph.variants[variant]).segments[0]);
    Binding binding(graph.variants[variant]);
    binding.emit(first, sizes, [&](const OpInfo& op, const Arguments& arguments) {
      return placeholder(source_type(op, arguments, inputs, graph.arrays));
    });
    Trial trial;
    for (const Port& port : graph.outputs) trial.shapes.emplace_back(port.shape.ndim(), Port::unknown);
    for (const auto [operand, slot] : first.leaving) {
      if (slot < std::ssize(trial.shapes)) trial.shapes[slot] = binding.value_of(operand).shape();
    }
    return trial;
  } catch (const FailedGuard& guard) {
    return {guard.reason};
  }
}

}  // namespace nbla::model
