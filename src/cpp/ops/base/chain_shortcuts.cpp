#include "ops/base/chain_shortcuts.hpp"

namespace nbla::ops {
namespace {

using kernels::CompoundFormula;
using Numbers = SmallVector<int, 32>;
constexpr int none = -1;

// How many instructions and outputs read each value.
Numbers count_readers(const Chain& chain) {
  Numbers readers(chain.inputs + chain.instructions.size(), 0);
  for (const Chain::Instruction& instruction : chain.instructions) {
    for (const int operand : instruction.operands) ++readers[operand];
  }
  for (const Chain::Output& output : chain.outputs) ++readers[output.value];
  return readers;
}

// The instruction that makes a value, if it runs that loop.
const Chain::Instruction* made_by(const Chain& chain, int value, kernels::FormulaLoop loop) {
  const Chain::Instruction* maker =
      value < chain.inputs ? nullptr : &chain.instructions[value - chain.inputs];
  return maker && maker->loop() == loop ? maker : nullptr;
}

// Compares a compound formula with the instructions that lead to one value.
class Match {
 public:
  Match(const Chain& chain, const Numbers& readers, const CompoundFormula& formula, int root)
      : operands(formula.inputs, none), chain_(chain), readers_(readers), next_(formula.terms), root_(root) {}

  bool holds_at(int value) {
    const CompoundFormula::Term& term = *next_++;
    if (!term.loop) {
      operands[term.input] = value;
      return true;
    }
    const Chain::Instruction* maker = made_by(chain_, value, term.loop);
    if (!maker || (value != root_ && readers_[value] != 1)) return false;
    if (value != root_) inner_values.push_back(value);
    return std::ranges::all_of(maker->operands, [&](int operand) { return holds_at(operand); });
  }

  SmallVector<int, 6> operands, inner_values;

 private:
  const Chain& chain_;
  const Numbers& readers_;
  const CompoundFormula::Term* next_;
  int root_;
};

void remove_values(Chain& chain, const Numbers& removed) {
  Numbers renumbered;
  for (int input = 0; input < chain.inputs; ++input) renumbered.push_back(input);
  decltype(chain.instructions) kept;
  for (Chain::Instruction& instruction : chain.instructions) {
    const bool is_removed = removed.contains(renumbered.size());
    renumbered.push_back(chain.inputs + kept.size());
    if (is_removed) continue;
    for (int& operand : instruction.operands) operand = renumbered[operand];
    kept.push_back(std::move(instruction));
  }
  chain.instructions = std::move(kept);
  for (Chain::Output& output : chain.outputs) output.value = renumbered[output.value];
}

void use_compound_formulas(Chain& chain) {
  const kernels::CompoundFormulas compounds = kernels::compound_formulas();
  const Numbers readers = count_readers(chain);
  Numbers removed;
  for (int value = readers.size() - 1; value >= chain.inputs; --value) {
    for (int number = 0; number < compounds.count && !removed.contains(value); ++number) {
      Match match(chain, readers, compounds.list[number], value);
      if (!match.holds_at(value)) continue;
      Chain::Instruction& root = chain.instructions[value - chain.inputs];
      root = {nullptr, number, root.formula, match.operands};
      for (const int inner : match.inner_values) removed.push_back(inner);
      break;
    }
  }
  if (!removed.empty()) remove_values(chain, removed);
}

std::optional<Chain::CenteredSums> find_centered_sums(const Chain& chain) {
  const kernels::CompoundFormulas known = kernels::compound_formulas();
  const Numbers readers = count_readers(chain);
  for (int products = 0; products < chain.outputs.size(); ++products) {
    const auto [product, reduction] = chain.outputs[products];
    const Chain::Instruction* multiplication = made_by(chain, product, known.product);
    if (reduction != Reduction::sum || !multiplication || readers[product] != 1) continue;
    const int weights = multiplication->operands[0], centered = multiplication->operands[1];
    const Chain::Instruction* centering = made_by(chain, centered, known.difference);
    // Only inputs are sure to last until the sums are made.
    if (!centering || readers[centered] != (weights == centered ? 3 : 1) ||
        std::ranges::max(centering->operands) >= chain.inputs) {
      continue;
    }
    for (int sums = 0; sums < chain.outputs.size(); ++sums) {
      if (chain.outputs[sums].value != weights || chain.outputs[sums].reduction != Reduction::sum) continue;
      return Chain::CenteredSums{sums, products, centered, centering->operands[0], centering->operands[1]};
    }
  }
  return std::nullopt;
}

}  // namespace

void take_shortcuts(Chain& chain) {
  use_compound_formulas(chain);
  if (chain.reduces()) chain.centered_sums = find_centered_sums(chain);
}

}  // namespace nbla::ops
