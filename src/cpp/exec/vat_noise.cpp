// The one op whose backward pass writes to an input's data. No pure op can, so it works on the variables.
#include "exec/eager.hpp"
#include "graph/opaque_op.hpp"
#include "ops/lines.hpp"
#include "ops/normalization.hpp"
#include "schema/norms.hpp"

namespace nbla::ops {
namespace {

// to = function(from), computed at once.
template <class Function>
void assign_now(NdArray& to, const NdArray& from, const Function& function) {
  exec::EagerBuilder builder;
  const Builder::Scope scope(builder);
  to.assign(exec::to_tensor(function(exec::to_value(from.read(DType::float32)))));
}

}  // namespace

struct VATNoise : Definition<schema::VATNoise, graph::OpaqueOp> {
  int output_count() const override { return 1; }

  void setup(const Slots& inputs, const Slots& outputs) const override {
    const Shape& x = inputs[0]->shape();
    x.axis(base_axis, "base_axis");
    check_parameter("w", placeholder({inputs[1]->shape()}), x, placeholder({x}));
    outputs[0]->reset_shape(x, true);
  }
  void forward(const Slots& inputs, const Slots& outputs) const override {
    assign_now(*outputs[0]->data(), *inputs[0]->data(), [&](const Value& x) {
      return x * (eps * pow(sum(x * x, sample_axes(x.shape(), base_axis)) + 1e-8, -0.5));
    });
  }
  void backward(const Slots& inputs, const Slots& outputs, const Flags&, const Flags&) const override {
    assign_now(*inputs[1]->data(), *outputs[0]->grad(), [&](const Value& dy) { return dy * eps; });
  }

  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad&) const override {
    NBLA_FAIL("nn.grad cannot write the next direction into w. Use backward, or cut the graph with F.unlink");
  }
};
NBLA_DEFINE_OP(VATNoise)

}  // namespace nbla::ops
