// Elementwise formulas in a row, with sums at the end, run in one pass over memory: each formula is a SIMD
// loop over a tile that stays in the first-level cache. One op is a chain of one; the planner joins longer
// ones.
#pragma once

#include "core/function_ref.hpp"
#include "kernels/compound_formulas.hpp"
#include "kernels/tiles.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {

using kernels::Reduction;

// Values are numbered: first the inputs, then the result of each instruction.
struct Chain {
  struct Instruction {
    kernels::FormulaLoops (*const* loops)();  // for each instruction set; null for a compound formula
    int which;                                // index into FormulaLoops::loops, or CompoundFormulas::list
    const void* formula;
    SmallVector<int, 6> operands;
    const OpInfo* info = nullptr;  // which formula it is; null for a compound one

    kernels::FormulaLoop loop() const {
      return loops ? loops[static_cast<int>(active_isa())]().loops[which]
                   : kernels::compound_formulas().list[which].loop;
    }
  };
  struct Output {
    int value;
    Reduction reduction = Reduction::none;
  };
  // The outputs sum(h) and sum(h c), with c = x - center, where nothing else needs c. One loop can add up
  // both.
  struct CenteredSums {
    int sums, products;       // outputs
    int centered, x, center;  // values
  };

  int inputs = 0;
  SmallVector<Instruction, 1> instructions;
  SmallVector<Output, 2> outputs;
  IntList reduced_axes;  // the same for all outputs that are reduced; they keep these axes, with size 1
  std::optional<CenteredSums> centered_sums = std::nullopt;

  bool reduces() const;
};

// Inputs are float32, and broadcast against each other.
class ChainOp : public KernelOp {
 public:
  virtual const Chain& chain() const = 0;
  // The same without the CPU's shortcuts: no compound formulas and no centered sums.
  virtual const Chain& plain_chain() const { return chain(); }

  Types infer(const Values& in) const override;
  void arrange(Arrangement& arrangement) const final;
  int64_t workspace(const Call& call) const final;
  void run(const Call& call) const final;
  bool can_overwrite(int input, int output) const final;
};

// The op that reduces its input over `axes`.
Chain reduction_chain(Reduction reduction, IntList axes);

// Joins chains over one shape into one. Values are known by numbers of the caller's choosing.
class ChainJoiner {
 public:
  using Names = SmallVector<int, 4>;

  // A reduced output must not be the input of a later op.
  void append(const OpPtr& op, const Names& inputs, const Names& outputs);
  // The joined op, which gives `outputs` from `inputs()`.
  OpPtr finish(const Names& outputs) const;
  const Names& inputs() const { return inputs_; }

 private:
  struct Part {
    OpPtr op;
    Names inputs, outputs;
  };
  std::vector<Part> parts_;
  Names inputs_, produced_;
};

// The ops of a joined chain, for reports; any other op by itself.
std::vector<OpPtr> parts_of(const OpPtr& op);

// `body` emits elementwise ops over one shape, and may end with sums over one set of axes. Where each op
// would otherwise run by itself, they run as one chain.
Values in_one_pass(FunctionRef<Values()> body);

}  // namespace nbla::ops
