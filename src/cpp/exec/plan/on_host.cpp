#include "exec/plan/on_host.hpp"

#include "core/algorithm_note.hpp"
#include "core/copy.hpp"
#include "exec/eager.hpp"

namespace nbla::exec::plan {
namespace {

class OnHost final : public StandIn {
 public:
  using StandIn::StandIn;

  void run(const Call& call) const override {
    note_algorithm("on_the_cpu");
    Values inputs;
    for (int i = 0; i < call.in.size(); ++i)
      inputs.push_back(call.has(i) ? to_value(transferred(call.in[i], nullptr)) : Value());
    const Values outputs = run_now(original(), inputs);
    for (int i = 0; i < call.out.size(); ++i) copy(to_tensor(outputs[i]), call.out[i]);
  }
};

}  // namespace

OpPtr on_host(OpPtr op) { return std::make_shared<OnHost>(std::move(op)); }

}  // namespace nbla::exec::plan
