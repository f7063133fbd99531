#include "ops/base/formula_op.hpp"

namespace nbla::ops {
namespace {

Chain chain_of_one(const OpInfo& info, LoopsByIsa loops, int which, const void* formula, int inputs) {
  Chain chain;
  chain.inputs = inputs;
  Chain::Instruction& instruction =
      chain.instructions.emplace_back(Chain::Instruction{loops, which, formula, {}, &info});
  for (int i = 0; i < inputs; ++i) instruction.operands.push_back(i);
  chain.outputs.push_back({inputs});
  return chain;
}

Reads to_reads(formulas::Reads reads) {
  const auto bits = static_cast<unsigned>(reads), y = static_cast<unsigned>(formulas::Reads::y);
  return {bits & ~y, bits & y ? Reads::bit(0) : 0};
}

// A formula's gradient as one SIMD loop.
class FormulaGradient final : public ChainOp {
 public:
  FormulaGradient(std::shared_ptr<const FormulaOp> op, int input, int operands) : op_(std::move(op)) {
    const Chain::Instruction& forward = op_->chain().instructions[0];
    chain_ = chain_of_one(*forward.info, forward.loops, 1 + input, forward.formula, operands);
  }

  const OpInfo& info() const override { return description; }
  const Chain& chain() const override { return chain_; }
  std::string label() const override { return op_->label() + "'"; }

 private:
  static constexpr InputInfo any_number[] = {{.name = "x", .variadic = true}};
  static constexpr OpInfo description{.class_name = "FormulaGradient",
                                      .function_name = "formula_gradient",
                                      .inputs = any_number,
                                      .internal = true};

  std::shared_ptr<const FormulaOp> op_;
  Chain chain_;
};

}  // namespace

FormulaOp::FormulaOp(const OpInfo& info, LoopsByIsa loops, const void* formula, int inputs,
                     const Rules& rules)
    : chain_(chain_of_one(info, loops, 0, formula, inputs)), rules_(rules) {}

Reads FormulaOp::grad_reads(const GradQuery& query) const {
  if (!has_rules()) return reads_through([&](const Values& in) { return Values{emit_value(in)}; }, query);
  Reads reads;
  for (int i = 0; i < formulas::max_gradients; ++i)
    reads = reads | query.if_wanted(i, to_reads(rules_[i].reads));
  return reads;
}

void FormulaOp::grad(Grad& g) const {
  if (!has_rules()) return differentiate_through([&](const Values& in) { return Values{emit_value(in)}; }, g);
  for (int input = 0; input < formulas::max_gradients; ++input) {
    if (!g.wants(input) || !rules_[input].exists) continue;
    const Reads reads = to_reads(rules_[input].reads);
    Values operands{g.dy()};
    for (int i = 0; i < chain_.inputs; ++i) {
      if (reads.has_input(i)) operands.push_back(g.input(i));
    }
    if (reads.has_output(0)) operands.push_back(g.output());
    // A gradient of dy alone is dy itself or a multiple of it, and has no loop.
    if (operands.size() == 1 || Builder::current().differentiable()) {
      g.add(input, emit_gradient(input, operands));
    } else {
      const OpPtr gradient = std::make_shared<FormulaGradient>(shared_from_this(), input, operands.size());
      g.add(input, emit_all(gradient, std::move(operands))[0]);
    }
  }
}

}  // namespace nbla::ops
