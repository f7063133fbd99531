// Ops that shape a graph's execution more than its values.
#include "schema/control.hpp"

#include "ops/base/chain.hpp"
#include "ops/base/expressions.hpp"

namespace nbla::ops {

struct Assign : Composite<schema::Assign> {
  Values expand(const Values& in) const override {
    NBLA_REQUIRE(in[0].shape() == in[1].shape(), "src must have the shape of dst {}, got {}", in[0].shape(),
                 in[1].shape());
    return {in[1]};
  }
  Updates updates() const override { return {{.input = 0, .output = 0}}; }
  // As in nnabla, although the result does not depend on dst.
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override { g.add(0, g.dy()); }
};
NBLA_DEFINE_OP(Assign)

// Without one_input_grad, the backward schedule takes the inputs' gradients as they are.
struct Sink : Composite<schema::Sink> {
  Values expand(const Values&) const override { return {constant({}, 0)}; }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    for (int i = 0; i < g.inputs.size() && one_input_grad; ++i) g.add(i, 1);
  }
};
NBLA_DEFINE_OP(Sink)

struct After : Composite<schema::After> {
  Values expand(const Values& in) const override { return {in[0]}; }
};
NBLA_DEFINE_OP(After)

struct Unlink : Composite<schema::Unlink> {
  Values expand(const Values& in) const override { return {in[0]}; }
};
NBLA_DEFINE_OP(Unlink)

// Combines arrays of one shape, from the left. An input that was made inactive is absent.
static Value combine_all(const Values& in, Value (*combine)(const Value&, const Value&)) {
  constexpr int terms_per_pass = 8;
  Value total;
  for (int first = 0; first < in.size(); first += terms_per_pass) {
    total = in_one_pass([&] {
      Value running = total;
      for (int i = first; i < std::min(first + terms_per_pass, in.size()); ++i) {
        if (!in[i]) continue;
        NBLA_REQUIRE(!running || running.shape() == in[i].shape(),
                     "all inputs must have one shape, but x[{}] is {} and those before it are {}", i,
                     in[i].shape(), running.shape());
        running = running ? combine(running, in[i]) : in[i];
      }
      return Values{running};
    })[0];
  }
  NBLA_REQUIRE(total, "at least one input must be active");
  return total;
}

struct AddN : Composite<schema::AddN> {
  Values expand(const Values& in) const override { return {combine_all(in, operator+)}; }
};
NBLA_DEFINE_OP(AddN)

struct MulN : Composite<schema::MulN> {
  Values expand(const Values& in) const override { return {combine_all(in, operator*)}; }
};
NBLA_DEFINE_OP(MulN)

}  // namespace nbla::ops
