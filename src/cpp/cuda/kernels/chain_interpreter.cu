#include "cuda/kernels/chain_interpreter.hpp"
#include "cuda/kernels/chain_walk.hpp"

#include <cstring>

#include "cuda/launch.hpp"
#include "formula_list.hpp"
#include "formulas/traits.hpp"

namespace nbla::cuda {
namespace {

#define NBLA_ENUMERATOR(Name) Name,
enum class FormulaNumber { NBLA_FOR_EACH_FORMULA(NBLA_ENUMERATOR) float16_rounding };
#undef NBLA_ENUMERATOR

constexpr int methods = 1 + formulas::max_gradients;

// Its number, and the size of its struct.
std::pair<FormulaNumber, size_t> find_formula(const Chain::Instruction& step) {
  if (is_float16_rounding(step)) return {FormulaNumber::float16_rounding, 0};
#define NBLA_FIND(Name)                                        \
  static_assert(std::is_trivially_copyable_v<formulas::Name>); \
  if (step.info == &schema::Name::schema_info) return {FormulaNumber::Name, sizeof(formulas::Name)};
  NBLA_FOR_EACH_FORMULA(NBLA_FIND)
#undef NBLA_FIND
  NBLA_FAIL("{} is not a formula", step.info->class_name);
}

struct Interpreted : ChainForm {
  using Instruction = ChainProgram::Instruction;

  ChainProgram program;

  NBLA_DEVICE void compute(Lanes* values) const {
    for (int i = 0; i < program.count; ++i) execute(program.instructions[i], values, values[inputs + i]);
  }

  template <class Struct, class Method>
  NBLA_DEVICE void apply(const Instruction& instruction, const Lanes* values, Real* result) const {
    if constexpr (Method::exists) {
      const auto& formula = *reinterpret_cast<const Struct*>(program.arguments + instruction.arguments);
      NBLA_KEEP_LOOP
      for (int i = 0; i < width; ++i)
        result[i] =
            formulas::call<Method>(formula, [&](int k) { return values[instruction.operands[k]][i]; });
    }
  }

  NBLA_DEVICE void execute(const Instruction& instruction, const Lanes* values, Real* result) const {
#define NBLA_CASE(Name, which, ...)               \
  case methods* int(FormulaNumber::Name) + which: \
    return apply<formulas::Name, formulas::__VA_ARGS__>(instruction, values, result);
#define NBLA_CASES(Name)                          \
  NBLA_CASE(Name, 0, Result<formulas::Name>)      \
  NBLA_CASE(Name, 1, Gradient<formulas::Name, 0>) \
  NBLA_CASE(Name, 2, Gradient<formulas::Name, 1>) \
  NBLA_CASE(Name, 3, Gradient<formulas::Name, 2>)
    switch (instruction.code) { NBLA_FOR_EACH_FORMULA(NBLA_CASES) }
#undef NBLA_CASES
#undef NBLA_CASE
    for (int i = 0; i < width; ++i) result[i] = rounded_to_float16(values[instruction.operands[0]][i]);
  }
};

}  // namespace

bool ChainProgram::encode(const Chain& chain) {
  if (chain.inputs > ChainForm::most_inputs || chain.instructions.size() > ChainForm::most_instructions)
    return false;
  size_t used = 0;
  for (const Chain::Instruction& step : chain.instructions) {
    const auto [formula, bytes] = find_formula(step);
    if (used + bytes > sizeof arguments || step.operands.size() > most_operands) return false;
    Instruction& instruction = instructions[count++];
    instruction.code = methods * static_cast<int>(formula) + step.which;
    instruction.arguments = used;
    std::ranges::copy(step.operands, instruction.operands);
    if (bytes) std::memcpy(arguments + used, step.formula, bytes);
    used += round_up(bytes, argument_alignment);
  }
  return true;
}

void interpret_chain(Gpu& gpu, const ChainProgram& program, const ChainLaunch& launch) {
  for_each_block(gpu, launch.blocks(), launch.call.grid.threads(),
                 ChainWalk<Interpreted>{launch.call, {launch.form, program}});
}

}  // namespace nbla::cuda
