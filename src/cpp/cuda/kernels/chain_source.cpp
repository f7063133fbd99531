#include "cuda/kernels/chain_source.hpp"

#include "formula_list.hpp"
#include "formulas/traits.hpp"

namespace nbla::cuda {

// In a namespace of their own, the functions are found by their arguments. Each writes a call to its namesake
// in real.hpp.
namespace symbolic {
namespace {

struct Transcript {
  std::string& statements;
  std::vector<float>& numbers;
  int variables = 0;
};
thread_local Transcript* transcript = nullptr;

// Gives the new variable's number.
int define(const std::string& expression) {
  transcript->statements += core::format("      const auto t{} = {};\n", transcript->variables, expression);
  return transcript->variables++;
}

template <class... Variables>
[[gnu::noinline]] int define(const char* pattern, Variables... variables) {
  return define(core::format(pattern, variables...));
}

[[gnu::noinline]] int define_number(float number) {
  transcript->numbers.push_back(number);
  return define("Real(numbers[{}])", transcript->numbers.size() - 1);
}

}  // namespace

struct Condition {
  int variable;
};

struct Symbol {
  int variable = 0;

  Symbol() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  Symbol(T number) : variable(define_number(static_cast<float>(number))) {}
};

template <class... Symbols>
Symbol result_of(const char* pattern, Symbols... operands) {
  Symbol result;
  result.variable = define(pattern, operands.variable...);
  return result;
}

#define NBLA_ARITHMETIC(sign) \
  inline Symbol operator sign(Symbol a, Symbol b) { return result_of("t{} " #sign " t{}", a, b); }
#define NBLA_CONDITION(Operand, sign)                       \
  inline Condition operator sign(Operand a, Operand b) {    \
    return {result_of("t{} " #sign " t{}", a, b).variable}; \
  }
#define NBLA_UNARY(name) \
  inline Symbol name(Symbol x) { return result_of(#name "(t{})", x); }
#define NBLA_BINARY(name) \
  inline Symbol name(Symbol a, Symbol b) { return result_of(#name "(t{}, t{})", a, b); }

// clang-format off
NBLA_ARITHMETIC(+) NBLA_ARITHMETIC(-) NBLA_ARITHMETIC(*) NBLA_ARITHMETIC(/)
NBLA_CONDITION(Symbol, <) NBLA_CONDITION(Symbol, <=) NBLA_CONDITION(Symbol, >) NBLA_CONDITION(Symbol, >=)
NBLA_CONDITION(Symbol, ==) NBLA_CONDITION(Symbol, !=) NBLA_CONDITION(Condition, &&) NBLA_CONDITION(Condition, ||)
NBLA_UNARY(abs) NBLA_UNARY(rint) NBLA_UNARY(floor) NBLA_UNARY(ceil) NBLA_UNARY(sqrt) NBLA_UNARY(exp)
NBLA_UNARY(expm1) NBLA_UNARY(log) NBLA_UNARY(log1p) NBLA_UNARY(tanh) NBLA_UNARY(erf) NBLA_UNARY(sin)
NBLA_UNARY(cos) NBLA_UNARY(rounded_to_float16)
NBLA_BINARY(at_least) NBLA_BINARY(at_most) NBLA_BINARY(max) NBLA_BINARY(min) NBLA_BINARY(copysign)
NBLA_BINARY(pow) NBLA_BINARY(atan2)

inline Symbol operator-(Symbol x) { return result_of("-t{}", x); }
// clang-format on
inline Condition operator!(Condition a) { return {result_of("!t{}", a).variable}; }
inline Condition is_nan(Symbol x) { return {result_of("is_nan(t{})", x).variable}; }
inline Symbol fma(Symbol a, Symbol b, Symbol c) { return result_of("fma(t{}, t{}, t{})", a, b, c); }
inline Symbol select(Condition c, Symbol a, Symbol b) { return result_of("select(t{}, t{}, t{})", c, a, b); }

namespace {

using Instruction = ops::Chain::Instruction;

template <class Formula, class Method>
Symbol apply(const Instruction& step, const std::vector<Symbol>& values) {
  if constexpr (Method::exists) {
    return formulas::call<Method>(*static_cast<const Formula*>(step.formula),
                                  [&](int k) { return values[step.operands[k]]; });
  }
  NBLA_FAIL("{} has no such gradient", step.info->class_name);
}

template <class Formula>
[[gnu::noinline]] Symbol apply_formula(const Instruction& step, const std::vector<Symbol>& values) {
  switch (step.which) {
    case 0: return apply<Formula, formulas::Result<Formula>>(step, values);
    case 1: return apply<Formula, formulas::Gradient<Formula, 0>>(step, values);
    case 2: return apply<Formula, formulas::Gradient<Formula, 1>>(step, values);
    default: return apply<Formula, formulas::Gradient<Formula, 2>>(step, values);
  }
}

Symbol execute(const Instruction& step, const std::vector<Symbol>& values) {
  if (is_float16_rounding(step)) return rounded_to_float16(values[step.operands[0]]);
#define NBLA_APPLY(Name) \
  if (step.info == &schema::Name::schema_info) return apply_formula<formulas::Name>(step, values);
  NBLA_FOR_EACH_FORMULA(NBLA_APPLY)
#undef NBLA_APPLY
  NBLA_FAIL("{} is not a formula", step.info->class_name);
}

}  // namespace
}  // namespace symbolic

namespace {

constexpr const char* members_pattern = R"(
  static constexpr int inputs = {}, outputs = {}, layouts = {}, walked_loops = {}, loops = {}, width = {};
  static constexpr bool reduces = {}, terms_are_neighbours = {};
  static constexpr int most_outputs = outputs, most_arrays = inputs + outputs, most_layouts = layouts;
  static constexpr int most_loops = {}, most_values = {};
  float numbers[{}];

  NBLA_DEVICE_INLINE ChainArray array(int k) const {
{}  }
  NBLA_DEVICE_INLINE void compute(Lanes* values) const {
    NBLA_UNROLL
    for (int lane = 0; lane < width; ++lane) {
{}    }
  }
)";

// An array cannot be empty.
int stored_loops(const ChainForm& form) { return std::max<int>(form.loops, 1); }

}  // namespace

ChainSource::ChainSource(const ops::Chain& chain) : values_(chain.inputs + chain.instructions.size()) {
  symbolic::Transcript written{statements_, numbers_};
  symbolic::transcript = &written;
  std::vector<symbolic::Symbol> values(chain.inputs);
  for (int k = 0; k < chain.inputs; ++k) values[k].variable = symbolic::define("values[{}][lane]", k);
  for (const ops::Chain::Instruction& step : chain.instructions)
    values.push_back(symbolic::execute(step, values));
  symbolic::transcript = nullptr;
  for (const ops::Chain::Output& output : chain.outputs)
    statements_ +=
        core::format("      values[{}][lane] = t{};\n", output.value, values[output.value].variable);
  numbers_.resize(numbers_.size() / 2 * 2 + 2);  // not empty, and with no padding after it
}

std::string ChainSource::key(const ChainForm& form) const {
  const char* const start = reinterpret_cast<const char*>(&form);
  return std::string(start, reinterpret_cast<const char*>(form.arrays + form.inputs + form.outputs)) +
         statements_;
}

std::string ChainSource::members(const ChainForm& form) const {
  const int count = form.inputs + form.outputs;
  std::string arrays;
  for (int k = 0; k < count; ++k) {
    const ChainArray array = form.arrays[k];
    arrays += k + 1 < count ? core::format("    if (k == {}) ", k) : "    ";
    arrays += "return {" +
              core::format("{}, {}, {}, {}, {}, Fold({})", array.layout, array.value, array.is_float16,
                           array.is_bfloat16, array.is_spread, static_cast<int>(array.fold)) +
              "};\n";
  }
  return core::format(members_pattern, form.inputs, form.outputs, form.layouts, form.walked_loops, form.loops,
                      form.width, form.reduces, form.terms_are_neighbours, stored_loops(form), values_,
                      numbers_.size(), arrays, statements_);
}

// A ChainCall with no room to spare, and then the numbers.
std::string ChainSource::argument(const ChainLaunch& launch) const {
  const auto& [form, call] = launch;
  std::string bytes;
  const auto append = [&](const auto* first, size_t count) {
    bytes.append(reinterpret_cast<const char*>(first), count * sizeof *first);
  };
  append(&call.grid, 1);
  append(call.sizes, stored_loops(form));
  for (int level = 0; level < stored_loops(form); ++level) append(call.strides[level], form.layouts);
  append(call.data, form.inputs + form.outputs);
  append(numbers_.data(), numbers_.size());
  return bytes;
}

std::string kernel_source(const std::vector<std::string>& forms, size_t argument_bytes) {
  std::string text = "#include \"cuda/kernels/chain_walk.hpp\"\nnamespace nbla::cuda {\n";
  text += "struct Head {" + forms[0] + "};\n";
  text += forms.size() == 1 ? "using Body = ChainWalk<Head>;\n"
                            : "struct Tail {" + forms[1] + "};\nusing Body = WalkWithTail<Head, Tail>;\n";
  text += core::format("static_assert(sizeof(Body) == {});\n", argument_bytes);
  return text + "}\nNBLA_COMPILED_KERNEL(nbla::cuda::Body)\n";
}

}  // namespace nbla::cuda
