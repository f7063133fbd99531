// Joins an update rule (formulas/solvers.hpp) to its SIMD loops. The generator instantiates this for each
// one.
#pragma once

#include "formulas/solvers.hpp"
#include "solvers/pending_gradient.hpp"
#include "solvers/rule_info.hpp"

namespace nbla::solvers {

template <class Rule>
Rule rule_with(const ops::Arguments& arguments) {
  Rule rule;
  ops::write_arguments(Rule::schema_info.arguments, arguments, static_cast<typename Rule::Schema*>(&rule));
  return rule;
}

template <class Rule>
RuleTraits traits_of(const ops::Arguments& arguments) {
  [[maybe_unused]] const Rule rule = rule_with<Rule>(arguments);
  RuleTraits traits{Rule::state_count, std::nullopt};
  if constexpr (requires { &Rule::used_states; }) traits.state_count = rule.used_states();
  if constexpr (requires { &Rule::fused_decay; }) traits.fused_decay = rule.fused_decay();
  traits.takes_norms = requires { &Rule::take_norms; };
  return traits;
}

// One for each parameter, ready for its step.
template <class Rule>
std::vector<Rule> rules_for(const ops::Arguments& arguments, const Steps& steps) {
  std::vector<Rule> rules(steps.arrays.size(), rule_with<Rule>(arguments));
  if constexpr (requires { &Rule::begin_step; }) {
    for (size_t i = 0; i < rules.size(); ++i) {
      if (i > 0 && steps.numbers[i] == steps.numbers[i - 1]) {
        rules[i] = rules[i - 1];
      } else {
        rules[i].begin_step({static_cast<double>(steps.numbers[i]), steps.decay, steps.schedule});
      }
    }
  }
  return rules;
}

template <class Rule, const auto& active_loops>
void step_with(const ops::Arguments& arguments, const Steps& steps) {
  std::vector<Rule> rules = rules_for<Rule>(arguments, steps);
  const kernels::SolverLoops loops = active_loops();
  const Pieces pieces(steps.arrays);
  if constexpr (requires { &Rule::take_norms; }) {
    const auto sums = pieces.totals([&](const Pieces::Piece& piece) {
      return loops.measure(&rules[piece.array], steps.arrays[piece.array], piece.begin, piece.end);
    });
    for (size_t i = 0; i < rules.size(); ++i) {
      rules[i].take_norms(std::sqrt(sums[i].weights), std::sqrt(sums[i].direction));
    }
  }
  bool skips_zeros = false;
  if constexpr (requires { &Rule::ignores_zeros; }) skips_zeros = rules[0].ignores_zeros();
  pieces.for_each([&](const Pieces::Piece& piece) {
    for_each_part(
        steps.arrays[piece.array], steps.pending[piece.array], piece, skips_zeros,
        [&](const kernels::SolverArrays& part) { loops.update(&rules[piece.array], part, 0, part.count); });
  });
}

template <class Rule, const auto& active_loops>
constexpr RuleMethods rule_of{traits_of<Rule>, step_with<Rule, active_loops>};

}  // namespace nbla::solvers
