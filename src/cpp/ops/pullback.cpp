// A gradient whose rule is applied only when the shapes are known, so one graph of it serves every size.
#include <cmath>

#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "schema/control.hpp"

namespace nbla::ops {
namespace {

// Takes apart what nbla/functions/pullbacks.py has put together.
class ArgumentReader {
 public:
  explicit ArgumentReader(const FloatList& numbers) : numbers_(numbers) {}

  Arguments read(const OpInfo& info) {
    Arguments arguments;
    for (const ArgumentInfo& field : info.arguments) arguments.push_back(argument(field.type));
    NBLA_REQUIRE(next_ == numbers_.size(), "numbers holds more than the arguments of {}", info.class_name);
    return arguments;
  }

 private:
  double real() {
    NBLA_REQUIRE(next_ < numbers_.size(), "numbers ends before the arguments do");
    return numbers_[next_++];
  }
  // Only bounds that stand for "no limit" are so large.
  int64_t integer() {
    const double number = real();
    NBLA_REQUIRE(!std::isnan(number), "numbers holds NaN in place of an integer");
    return static_cast<int64_t>(std::clamp(number, -0x1p62, 0x1p62));
  }
  template <class List>
  List list() {
    List items;
    for (int64_t left = integer(); left > 0; --left) {
      using Item = typename List::value_type;
      items.push_back(std::is_integral_v<Item> ? static_cast<Item>(integer()) : static_cast<Item>(real()));
    }
    return items;
  }
  Argument argument(ArgumentType type) {
    switch (type) {
      case ArgumentType::boolean: return real() != 0;
      case ArgumentType::integer: return integer();
      case ArgumentType::real: return real();
      case ArgumentType::integers: return list<IntList>();
      case ArgumentType::reals: return list<FloatList>();
      case ArgumentType::text: break;
    }
    const IntList bytes = list<IntList>();
    return std::string(bytes.begin(), bytes.end());
  }

  const FloatList& numbers_;
  int next_ = 0;
};

}  // namespace

struct Pullback : Composite<schema::Pullback> {
  OpPtr forward_op() const {
    const OpInfo& info = find_op(op);
    NBLA_REQUIRE(!info.internal && !info.inputs.empty(), "{} cannot be computed again", op);
    OpPtr forward = ops::make_op(info, ArgumentReader(numbers).read(info));
    NBLA_REQUIRE(forward->updates().empty() && forward->kind() != Kind::value_shaped &&
                     forward->kind() != Kind::opaque,
                 "{} cannot be computed again", op);
    return forward;
  }

  // The forward op's inputs, converted as its node converts them. `next` moves past them.
  Values forward_inputs(const OpInfo& info, const Values& in, int& next) const {
    const int count = static_cast<int>(info.inputs.size());
    NBLA_REQUIRE(info.inputs.back().variadic ? present.size() >= count : present.size() <= count,
                 "present {} does not fit the inputs of {}", present, op);
    Values inputs;
    for (int i = 0; i < std::max(present.size(), count); ++i) {
      const InputInfo& input = info.input(i);
      if (info.random && i == count - 1) {  // The caller knows that nothing is drawn from the key.
        inputs.push_back(cast(constant({2}, 0), DType::int64));
        break;
      }
      const bool is_present = i < present.size() && present[i];
      NBLA_REQUIRE(is_present ? next < in.size() : input.optional, "the input {} is missing", input.name);
      Value& x = inputs.emplace_back(is_present ? in[next++] : Value());
      if (x && !(input.role == Role::any && info.keeps_dtype))
        x = cast(x, input.role == Role::index ? DType::int64 : DType::float32);
    }
    return inputs;
  }

  Values expand(const Values& in) const override {
    const OpPtr forward = forward_op();
    int next = 0;
    const Values inputs = forward_inputs(forward->info(), in, next);
    NBLA_REQUIRE(input >= 0 && input < inputs.size() && inputs[input], "there is no input {}", input);
    const int index = static_cast<int>(input);
    const Values outputs = emit_all(forward, inputs);
    NBLA_REQUIRE(in.size() - next <= outputs.size(), "there are more gradients than outputs");
    Values dys(outputs.size());
    for (int i = 0; next < in.size(); ++i, ++next) {
      NBLA_REQUIRE(in[next].shape() == outputs[i].shape(), "the gradient of output {} must have shape {}", i,
                   outputs[i].shape());
      dys[i] = cast(in[next], DType::float32);
    }
    GradQuery query{inputs, Flags(inputs.size(), false)};
    query.wanted[index] = true;
    Value gradient;
    if (forward->info().differentiable(index)) {
      Grad g(query, outputs, forward->grad_reads(query), dys);
      forward->grad(g);
      gradient = g.results()[index];
    }
    return {gradient ? cast(gradient, DType::float32) : constant(inputs[index].shape(), 0)};
  }
};
NBLA_DEFINE_OP(Pullback)

}  // namespace nbla::ops
