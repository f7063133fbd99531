#include "core/copy.hpp"
#include "exec/plan/passes/passes.hpp"
#include "ops/base/chain.hpp"
#include "ops/slicing.hpp"
#include "schema/arithmetic.hpp"
#include "schema/shape.hpp"

namespace nbla::exec::plan {
namespace {

// total + Unslice(part). In place, it touches the slice alone.
class AddToSlice final : public KernelOp {
 public:
  explicit AddToSlice(const schema::Unslice& where) : where_(where) {}

  const OpInfo& info() const override { return description; }
  Types infer(const Values& in) const override { return {in[0].type()}; }
  void arrange(Arrangement& a) const override {
    a.accept_any(0);
    a.accept_any(1);
    a.produce(0, a.input(0).order());
  }
  bool can_overwrite(int input, int) const override { return input == 0; }

  void run(const Call& call) const override {
    const View& total = call.out[0];
    if (call.in[0].data() != total.data()) copy(call.in[0], total);
    const View slice = total.with(sliced(total, where_.start, where_.stop, where_.step));
    static_cast<const ChainOp&>(*add_).run(
        {.in = {slice, call.in[1]}, .out = {slice}, .present = {true, true}});
  }

 private:
  static constexpr InputInfo inputs[] = {{.name = "total"}, {.name = "part"}};
  static constexpr OpInfo description{
      .class_name = "AddToSlice", .function_name = "add_to_slice", .inputs = inputs, .internal = true};

  schema::Unslice where_;
  OpPtr add_ = schema::Add2{}.make();
};

}  // namespace

void merge_slice_gradients(Program& program) {
  if (!has_step<schema::Unslice>(program)) return;
  const Uses uses(program);
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const auto is_padded_part = [&](int input) {
      return uses.only_reader(input) && match<schema::Unslice>(uses.producer(input));
    };
    const bool adds =
        match<schema::Add2>(&step) && program.shape(step.inputs[0]) == program.shape(step.inputs[1]);
    if (!adds || std::ranges::none_of(step.inputs, is_padded_part)) {
      rewriter.keep(step);
      continue;
    }
    const int side = is_padded_part(step.inputs[1]);
    const Step& padding = *uses.producer(step.inputs[side]);
    const OpPtr op = std::make_shared<AddToSlice>(*match<schema::Unslice>(&padding));
    rewriter.stand_in_for(step);
    const Values inputs{rewriter.value(step.inputs[1 - side]), rewriter.value(padding.inputs[0])};
    rewriter.replace(step.outputs[0], emit_all(op, inputs)[0]);
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
