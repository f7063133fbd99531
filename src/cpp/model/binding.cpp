#include "model/binding.hpp"

#include "exec/plan/derived.hpp"
#include "model/constants.hpp"
#include "ops/base/wide.hpp"

namespace nbla::model {
namespace {

void write_number(Argument& argument, int element, Number number) {
  const auto set = [&]<class T>(T& target) {
    if constexpr (std::is_same_v<T, int64_t>) target = truncated(number);
    if constexpr (std::is_same_v<T, double>) target = as_real(number);
    if constexpr (std::is_same_v<T, IntList>) target[element] = truncated(number);
    if constexpr (std::is_same_v<T, FloatList>) target[element] = as_real(number);
  };
  std::visit(set, argument);
}

int64_t size_of_axis(const Shape& shape, int64_t axis) {
  NBLA_REQUIRE(axis >= 0 && axis < shape.ndim(), "an expression measures an axis that its value lacks");
  return shape[axis];
}

Number element_of(const View& value, int64_t index) {
  NBLA_REQUIRE(index >= 0 && index < value.shape.count(),
               "an expression reads the element {} of a value of shape {}", index, value.shape);
  return visit_dtype(value.dtype, [&]<class T>(T) -> Number {
    const T element = value.data<T>()[index];
    if constexpr (std::is_same_v<T, uint64_t>)
      NBLA_REQUIRE(element <= INT64_MAX, "an expression reads the element {}, which overflows", element);
    if constexpr (std::is_integral_v<T>) return static_cast<int64_t>(element);
    return convert<double>(element);
  });
}

// Nodes that follow from the sizes alone, such as positions and masks. An exported model makes them anew
// wherever it needs them, so most equal an earlier one once the sizes are known.
class SizeConstants {
 public:
  // The first node that has the value of this one, which may be itself.
  int first_equal(int index, const Node& node, const Arguments& arguments) {
    const auto is_known = [&](NodeOutput input) { return input && first_equals_.contains(input.node); };
    if (!std::ranges::all_of(node.inputs, is_known) || (is_source(*node.op) && node.op != &ramp_op))
      return index;
    exec::plan::Fingerprint print;
    print.add(reinterpret_cast<intptr_t>(node.op));
    print.add(arguments);
    for (const NodeOutput input : node.inputs) {
      print.add(first_equals_.at(input.node));
      print.add(input.output);
    }
    return first_equals_[index] = by_fingerprint_.try_emplace(print.bytes(), index).first->second;
  }

 private:
  std::unordered_map<int, int> first_equals_;
  std::unordered_map<std::string, int> by_fingerprint_;
};

}  // namespace

Binding::Binding(const Variant& variant) : variant_(variant), values_(variant.nodes.size()) {
  numbers_.reserve(variant.terms.size());
  for (const Term& term : variant.terms) {
    const bool is_real = term.operation == Operation::real;
    numbers_.push_back(is_real ? Number(std::bit_cast<double>(term.first)) : Number(term.first));
  }
}

Number Binding::evaluate(const Term& term, const Sizes& sizes) const {
  if (term.combines()) return combine(term.operation, numbers_[term.first], numbers_[term.second]);
  if (term.operation == Operation::free_size) return sizes[term.first];
  if (term.operation == Operation::guard) {
    if (as_real(numbers_[term.first]) == 0) throw FailedGuard{static_cast<int>(term.second)};
    return numbers_[term.first];
  }
  const Values& outputs = values_[term.first];
  NBLA_REQUIRE(term.second < outputs.size(), "an expression measures an axis that its value lacks");
  return size_of_axis(outputs[term.second].shape(), term.third);
}

void Binding::observe(int term, const View& value) {
  const auto& [operation, node, output, index] = variant_.terms[term];
  numbers_[term] = operation == Operation::axis ? size_of_axis(value.shape, index) : element_of(value, index);
}

Arguments Binding::arguments_of(const Node& node) const {
  Arguments arguments = node.arguments;
  for (const auto [argument, element, term] : node.sized)
    write_number(arguments[argument], element, numbers_[term]);
  return arguments;
}

const Value& Binding::value_of(NodeOutput operand) const {
  NBLA_REQUIRE(operand.output < values_[operand.node].size(),
               "the model reads an output that its node lacks");
  return values_[operand.node][operand.output];
}

void Binding::set_value(NodeOutput operand, Value value) {
  Values& outputs = values_[operand.node];
  outputs.resize(std::max(outputs.size(), operand.output + 1));
  outputs[operand.output] = std::move(value);
}

void Binding::forget_values(const Segment& segment) {
  for (const int node : segment.nodes) values_[node] = {};
  for (const CarriedValue& carried : segment.entering) values_[carried.operand.node] = {};
}

Values Binding::emit_node(const Node& node, const Arguments& arguments, Source source) const {
  if (is_source(*node.op)) return {source(*node.op, arguments)};
  const OpPtr op = make_op(*node.op, arguments);
  NBLA_REQUIRE(op->kind() != Op::Kind::opaque,
               "it runs outside the library, so no compiled model can use it");
  Values operands;
  for (const NodeOutput input : node.inputs) operands.push_back(input ? value_of(input) : Value());
  return emit_function(op, std::move(operands));
}

void Binding::emit(const Segment& segment, const Sizes& sizes, Source source) {
  auto due = segment.terms.begin();
  const auto evaluate_until = [&](int turn) {
    for (; due != segment.terms.end() && due->turn <= turn; ++due)
      numbers_[due->term] = evaluate(variant_.terms[due->term], sizes);
  };
  SizeConstants constants;
  for (const int index : segment.nodes) {
    const Node& node = variant_.nodes[index];
    evaluate_until(index);
    values_[index] = blaming(node.op->function_name, [&] {
      const Arguments arguments = arguments_of(node);
      const int first = constants.first_equal(index, node, arguments);
      return first == index ? emit_node(node, arguments, source) : values_[first];
    });
  }
  evaluate_until(static_cast<int>(variant_.nodes.size()));
}

TensorType source_type(const OpInfo& op, const Arguments& arguments, std::span<const TensorType> inputs,
                       std::span<const StoredArray> arrays) {
  if (&op == &input_op) return inputs[std::get<int64_t>(arguments[0])];
  if (&op == &key_op) return {{2}, DType::int64};
  const Shape shape = std::get<IntList>(arguments[1]);
  shape.validate();
  if (&op == &ramp_op) return Ramp::from(arguments).type;
  const Shape& stored = arrays[std::get<int64_t>(arguments[0])].type.shape;
  Shape stretched = shape;
  NBLA_REQUIRE(broadcast_into(stretched, stored) && stretched == shape,
               "a constant of shape {} cannot become {}", stored, shape);
  return {shape, dtype_numbered(arguments[2])};
}

bool Refusals::passes(const Variant& variant, bool follows_values, FunctionRef<void()> bind) {
  const auto note = [](std::string& first, std::string_view reason) {
    if (first.empty()) first = reason;
  };
  try {
    bind();
    return true;
  } catch (const FailedGuard& guard) {
    note(follows_values ? of_values_ : unmet_guard_, variant.reasons[guard.reason]);
  } catch (const Exception& error) {
    if ((sizes_.empty() && !follows_values) || error.kind() == Exception::Kind::memory) throw;
    note(follows_values ? of_values_ : fault_, error.what());
  }
  return false;
}

void Refusals::raise() const {
  if (!of_values_.empty()) fail(Exception::Kind::value, "the model cannot take these values: {}", of_values_);
  fail(Exception::Kind::value, "the model cannot take {}: {}", graph_.describe(sizes_),
       fault_.empty() ? unmet_guard_ : fault_);
}

void bind_some_variant(const ModelGraph& graph, const Sizes& sizes, FunctionRef<void(const Variant&)> bind) {
  Refusals refusals(graph, sizes);
  for (const Variant& variant : graph.variants) {
    if (refusals.passes(variant, false, [&] { bind(variant); })) return;
  }
  refusals.raise();
}

}  // namespace nbla::model
