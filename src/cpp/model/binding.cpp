#include "model/binding.hpp"

#include "model/constants.hpp"
#include "ops/base/wide.hpp"

namespace nbla::model {
namespace {

void set_number(Argument& argument, int element, Number number) {
  const auto set = [&]<class T>(T& target) {
    if constexpr (std::is_same_v<T, int64_t>) target = truncated(number);
    if constexpr (std::is_same_v<T, double>) target = as_real(number);
    if constexpr (std::is_same_v<T, IntList>) target[element] = truncated(number);
    if constexpr (std::is_same_v<T, FloatList>) target[element] = as_real(number);
  };
  std::visit(set, argument);
}

}  // namespace

Binding::Binding(const Variant& variant, Sizes sizes)
    : variant_(&variant),
      sizes_(std::move(sizes)),
      numbers_(variant.terms.size()),
      values_(variant.nodes.size()),
      is_late_(variant.nodes.size()) {
  evaluate_terms(0);
}

std::optional<Number> Binding::evaluate(const Term& term) const {
  if (term.combines()) {
    const std::optional<Number>&first = numbers_[term.first], &second = numbers_[term.second];
    return first && second ? std::optional(combine(term.operation, *first, *second)) : std::nullopt;
  }
  switch (term.operation) {
    case Operation::integer: return term.first;
    case Operation::real: return std::bit_cast<double>(term.first);
    case Operation::free_size: return sizes_[term.first];
    case Operation::guard:
      if (numbers_[term.first] && as_real(*numbers_[term.first]) == 0)
        throw FailedGuard{static_cast<int>(term.second)};
      return numbers_[term.first];
    default: break;
  }
  const Values& outputs = values_[term.first];
  if (outputs.empty()) return std::nullopt;
  NBLA_REQUIRE(term.second >= 0 && term.second < outputs.size() && term.third >= 0 &&
                   term.third < outputs[term.second].ndim(),
               "an expression measures an axis that its value lacks");
  return outputs[term.second].shape()[term.third];
}

void Binding::evaluate_terms(int turn) {
  for (const int term : variant_->due[turn]) {
    if (!numbers_[term]) numbers_[term] = evaluate(variant_->terms[term]);
  }
}

std::optional<Arguments> Binding::arguments_of(const Node& node) const {
  Arguments arguments = node.arguments;
  for (const auto [argument, element, term] : node.sized) {
    if (!numbers_[term]) return std::nullopt;
    set_number(arguments[argument], element, *numbers_[term]);
  }
  return arguments;
}

const Value& Binding::value_of(Operand operand) const {
  NBLA_REQUIRE(operand.output < values_[operand.node].size(),
               "the model reads an output that its node lacks");
  return values_[operand.node][operand.output];
}

Values Binding::operands_of(const Node& node) const {
  Values operands;
  for (const Operand input : node.inputs) operands.push_back(input ? value_of(input) : Value());
  return operands;
}

void Binding::replace(Operand operand, Value value) {
  Values& outputs = values_[operand.node];
  outputs.resize(std::max(outputs.size(), operand.output + 1));
  outputs[operand.output] = std::move(value);
}

void Binding::forget_values() { std::ranges::fill(values_, Values()); }

void Binding::emit_early_nodes(Source source) {
  for (int i = 0; i < std::ssize(values_); ++i) {
    const Node& node = variant_->nodes[i];
    blaming(node.op->function_name, [&] {
      const std::optional<Arguments> arguments = arguments_of(node);
      is_late_[i] =
          !arguments || std::ranges::any_of(node.inputs, [&](Operand x) { return x && is_late(x.node); });
      if (!arguments) return;
      if (is_source(*node.op)) return values_[i].push_back(source(*node.op, *arguments));
      const OpPtr op = make_op(*node.op, *arguments);
      NBLA_REQUIRE(op->kind() != Op::Kind::opaque,
                   "it runs outside the library, so no compiled model can use it");
      is_late_[i] = is_late_[i] || op->kind() == Op::Kind::value_shaped;
      if (!is_late_[i]) values_[i] = emit_function(op, operands_of(node));
    });
    evaluate_terms(i + 1);
  }
}

void Binding::run_late_nodes(Source source, Apply apply) {
  for (int i = 0; i < std::ssize(values_); ++i) {
    const Node& node = variant_->nodes[i];
    if (is_late_[i]) {
      values_[i] = blaming(node.op->function_name, [&] {
        const Arguments arguments = arguments_of(node).value();
        if (is_source(*node.op)) return Values{source(*node.op, arguments)};
        const OpPtr op = make_op(*node.op, arguments);
        const Values operands = operands_of(node);
        return op->kind() == Op::Kind::value_shaped ? apply(op, operands) : emit_function(op, operands);
      });
    }
    evaluate_terms(i + 1);
  }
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

void bind_some_variant(const ModelGraph& graph, const Sizes& sizes, FunctionRef<void(const Variant&)> bind) {
  std::string unmet, fault;
  for (const Variant& variant : graph.variants) {
    try {
      return bind(variant);
    } catch (const FailedGuard& guard) {
      if (unmet.empty()) unmet = variant.reasons[guard.reason];
    } catch (const Exception& error) {
      if (sizes.empty() || error.kind() == Exception::Kind::memory) throw;
      if (fault.empty()) fault = error.what();
    }
  }
  fail(Exception::Kind::value, "the model cannot take {}: {}", graph.describe(sizes),
       fault.empty() ? unmet : fault);
}

}  // namespace nbla::model
