// A chain of formulas (ops/base/chain.hpp) as a plain value, and the code that interprets it on the device.
#pragma once

#include <cstring>

#include "cuda/real.hpp"
#include "formula_list.hpp"
#include "formulas/traits.hpp"
#include "ops/base/chain.hpp"

namespace nbla::cuda {

// A thread takes this many elements through each instruction, to share the cost of decoding it.
constexpr int elements_at_once = 4;
using Register = Real[elements_at_once];

class ChainProgram {
 public:
  static constexpr int most_inputs = 14, most_instructions = 56;
  static constexpr int most_values = most_inputs + most_instructions;

  // False if the chain is too long.
  bool encode(const ops::Chain& chain) {
    if (chain.inputs > most_inputs || chain.instructions.size() > most_instructions) return false;
    inputs_ = chain.inputs;
    size_t used = 0;
    for (const ops::Chain::Instruction& step : chain.instructions) {
      const auto [formula, bytes] = find_formula(*step.info);
      if (used + bytes > sizeof arguments_ || step.operands.size() > most_operands) return false;
      Instruction& instruction = instructions_[count_++];
      instruction.code = methods * formula + step.which;
      instruction.arguments = used;
      std::ranges::copy(step.operands, instruction.operands);
      std::memcpy(arguments_ + used, step.formula, bytes);
      used += core::round_up(bytes, argument_alignment);
    }
    return true;
  }

  // The registers are numbered as the chain's values are, and the first ones hold the inputs.
  NBLA_DEVICE void run(Register* registers) const {
    for (int i = 0; i < count_; ++i) execute(instructions_[i], registers, registers[inputs_ + i]);
  }

 private:
  static constexpr int methods = 1 + formulas::max_gradients, most_operands = 6, argument_alignment = 8;

#define NBLA_ENUMERATOR(Name) Name,
  enum class Formula { NBLA_FOR_EACH_FORMULA(NBLA_ENUMERATOR) };
#undef NBLA_ENUMERATOR

  struct Instruction {
    uint16_t code;       // which formula, and its value or which gradient
    uint16_t arguments;  // where its struct starts
    uint8_t operands[most_operands];
  };

  // Its number, and the size of its struct.
  static std::pair<int, size_t> find_formula(const ops::OpInfo& info) {
#define NBLA_FIND(Name)                                        \
  static_assert(std::is_trivially_copyable_v<formulas::Name>); \
  if (&info == &schema::Name::schema_info) return {int(Formula::Name), sizeof(formulas::Name)};
    NBLA_FOR_EACH_FORMULA(NBLA_FIND)
#undef NBLA_FIND
    NBLA_FAIL("{} is not a formula", info.class_name);
  }

  template <class Struct, class Method>
  NBLA_DEVICE void apply(const Instruction& instruction, const Register* registers, Real* result) const {
    if constexpr (Method::exists) {
      const auto& formula = *reinterpret_cast<const Struct*>(arguments_ + instruction.arguments);
      NBLA_KEEP_LOOP
      for (int i = 0; i < elements_at_once; ++i)
        result[i] =
            formulas::call<Method>(formula, [&](int k) { return registers[instruction.operands[k]][i]; });
    }
  }

  NBLA_DEVICE void execute(const Instruction& instruction, const Register* registers, Real* result) const {
#define NBLA_CASE(Name, which, ...)         \
  case methods* int(Formula::Name) + which: \
    return apply<formulas::Name, formulas::__VA_ARGS__>(instruction, registers, result);
#define NBLA_CASES(Name)                          \
  NBLA_CASE(Name, 0, Result<formulas::Name>)      \
  NBLA_CASE(Name, 1, Gradient<formulas::Name, 0>) \
  NBLA_CASE(Name, 2, Gradient<formulas::Name, 1>) \
  NBLA_CASE(Name, 3, Gradient<formulas::Name, 2>)
    switch (instruction.code) { NBLA_FOR_EACH_FORMULA(NBLA_CASES) }
#undef NBLA_CASES
#undef NBLA_CASE
  }

  int inputs_ = 0, count_ = 0;
  Instruction instructions_[most_instructions] = {};
  alignas(argument_alignment) char arguments_[1024] = {};
};

}  // namespace nbla::cuda
