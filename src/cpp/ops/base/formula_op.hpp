// Makes an op of a formula (formulas/formula.hpp). The generator instantiates this for each one in the
// schema.
#pragma once

#include "formulas/traits.hpp"
#include "ops/base/chain.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/tape.hpp"

namespace nbla::ops {

using LoopsByIsa = kernels::FormulaLoops (*const*)();

// All that does not depend on the formula's type.
class FormulaOp : public ChainOp, public std::enable_shared_from_this<FormulaOp> {
 public:
  const Chain& chain() const final { return chain_; }
  Reads grad_reads(const GradQuery& query) const final;
  void grad(Grad& g) const final;

  // The formula's `value` with V = Value.
  virtual Value emit_value(const Values& inputs) const = 0;

 protected:
  struct Rule {
    bool exists = false;
    formulas::Reads reads = formulas::Reads::nothing;
  };
  using Rules = std::array<Rule, formulas::max_gradients>;

  FormulaOp(const OpInfo& info, LoopsByIsa loops, const void* formula, int inputs, const Rules& rules);

  // One of the formula's gradients with V = Value.
  virtual Value emit_gradient(int input, const Values& operands) const = 0;

 private:
  bool has_rules() const { return std::ranges::any_of(rules_, &Rule::exists); }

  Chain chain_;
  const Rules& rules_;
};

template <class Formula>
class FormulaOf final : public FormulaOp {
 public:
  using Args = typename Formula::Schema;

  FormulaOf(const Args& args, LoopsByIsa loops)
      : FormulaOp(Args::schema_info, loops, &formula_, Args::input_count, rules), formula_{args} {}

  const OpInfo& info() const override { return Args::schema_info; }
  const void* argument_struct() const override { return static_cast<const Args*>(&formula_); }

 private:
  template <int input>
  using Gradient = formulas::Gradient<Formula, input>;

  static constexpr Rules rules{Rule{Gradient<0>::exists, Gradient<0>::reads},
                               Rule{Gradient<1>::exists, Gradient<1>::reads},
                               Rule{Gradient<2>::exists, Gradient<2>::reads}};

  template <class Method>
  Value call(const Values& operands) const {
    if constexpr (Method::exists) return formulas::call<Method>(formula_, [&](int i) { return operands[i]; });
    return {};
  }

  Value emit_gradient(int input, const Values& operands) const override {
    if (input == 0) return call<Gradient<0>>(operands);
    return input == 1 ? call<Gradient<1>>(operands) : call<Gradient<2>>(operands);
  }

  Value emit_value(const Values& inputs) const override { return call<formulas::Result<Formula>>(inputs); }

  Formula formula_;
};

}  // namespace nbla::ops
