// A small chain costs a device a whole launch. Where it reads a reduction's totals, as a normalisation's
// statistics do, it becomes the tail of that reduction's kernel.
#pragma once

#include "exec/plan/program.hpp"
#include "ops/base/chain.hpp"

namespace nbla::exec::plan {

// A chain that reduces, and then one that does not. Its inputs and outputs are the head's, then the tail's.
// All outputs have one rank.
class ChainWithTail final : public KernelOp {
 public:
  // `tail_operands` count through the inputs, and then through the outputs.
  ChainWithTail(OpPtr head, OpPtr tail, Ids tail_operands, Types outputs);

  const ChainOp& head() const { return static_cast<const ChainOp&>(*head_); }
  const ChainOp& tail() const { return static_cast<const ChainOp&>(*tail_); }
  Call head_call(const Call& call) const;
  Call tail_call(const Call& call) const;

  const OpInfo& info() const override;
  std::string label() const override;
  Types infer(const Values&) const override { return outputs_; }
  void arrange(Arrangement& arrangement) const override { head().arrange(arrangement); }
  int64_t workspace(const Call& call) const override { return head().workspace(head_call(call)); }
  void run(const Call& call) const override;
  bool can_overwrite(int input, int output) const override;

 private:
  OpPtr head_, tail_;
  Ids tail_operands_;
  Types outputs_;
};

void attach_chain_tails(Program& program);

}  // namespace nbla::exec::plan
