#include "exec/plan/on_host.hpp"

#include "core/copy.hpp"
#include "exec/eager.hpp"

namespace nbla::exec::plan {
namespace {

class OnHost final : public KernelOp {
 public:
  explicit OnHost(OpPtr op) : op_(std::move(op)) {}

  const OpInfo& info() const override { return op_->info(); }
  const void* argument_struct() const override { return op_->argument_struct(); }
  std::string label() const override { return op_->label() + " (on the CPU)"; }
  Types infer(const Values& in) const override { return op_->infer(in); }

  void arrange(Arrangement& arrangement) const override {
    static_cast<const KernelOp&>(*op_).arrange(arrangement);
  }

  void run(const Call& call) const override {
    Values inputs;
    for (int i = 0; i < call.in.size(); ++i)
      inputs.push_back(call.has(i) ? to_value(transferred(call.in[i], nullptr)) : Value());
    const Values outputs = run_now(op_, inputs);
    for (int i = 0; i < call.out.size(); ++i) copy(to_tensor(outputs[i]), call.out[i]);
  }

 private:
  OpPtr op_;
};

}  // namespace

OpPtr on_host(OpPtr op) { return std::make_shared<OnHost>(std::move(op)); }

}  // namespace nbla::exec::plan
