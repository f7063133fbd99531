// Finds a formula's methods and calls them, whatever they are named and however many operands they take.
#pragma once

#include <bit>
#include <utility>

#include "formulas/formula.hpp"

namespace nbla::formulas {

constexpr int max_gradients = 3;

template <class Formula>
struct Result {
  static constexpr bool exists = true;
  static constexpr int operands = Formula::input_count;

  template <class... V>
  NBLA_INLINE static auto apply(const Formula& formula, V... values) {
    return formula.value(values...);
  }
};

template <class Formula, int input>
struct Gradient {
  // A method is found by name alone, so that a wrong number of operands is an error rather than no gradient.
  static constexpr bool named_grad = input == 0 && requires { &Formula::template grad<void*>; };
  static constexpr bool exists = named_grad ||
                                 (input == 0 && requires { &Formula::template grad0<void*>; }) ||
                                 (input == 1 && requires { &Formula::template grad1<void*>; }) ||
                                 (input == 2 && requires { &Formula::template grad2<void*>; });
  static constexpr Reads reads = [] {
    if constexpr (exists) return Formula::grad_reads.of_input[input];
    return Reads::nothing;
  }();
  static constexpr int operands = 1 + std::popcount(static_cast<unsigned>(reads));

  template <class... V>
  NBLA_INLINE static auto apply(const Formula& formula, V... values) {
    if constexpr (named_grad)
      return formula.grad(values...);
    else if constexpr (input == 0)
      return formula.grad0(values...);
    else if constexpr (input == 1)
      return formula.grad1(values...);
    else
      return formula.grad2(values...);
  }
};

template <class Method, class Formula, class Operand, int... i>
NBLA_INLINE auto call(const Formula& formula, const Operand& operand, std::integer_sequence<int, i...>) {
  return Method::apply(formula, operand(i)...);
}

// Calls the method on operand(0), operand(1), ...
template <class Method, class Formula, class Operand>
NBLA_INLINE auto call(const Formula& formula, const Operand& operand) {
  return call<Method>(formula, operand, std::make_integer_sequence<int, Method::operands>());
}

}  // namespace nbla::formulas
