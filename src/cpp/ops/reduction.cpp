#include "ops/reduction.hpp"

#include "ops/base/chain.hpp"
#include "ops/base/expressions.hpp"
#include "schema/reduction.hpp"

namespace nbla::ops {

IntList other_axes(const Shape& shape, const IntList& axes) {
  IntList others;
  for (int axis = 0; axis < shape.ndim(); ++axis) {
    if (!axes.contains(axis)) others.push_back(axis);
  }
  return others;
}

Value without_axes(const Value& y, const IntList& axes, bool keep_dims) {
  return keep_dims ? y : reshape(y, y.shape().permuted(other_axes(y.shape(), axes)));
}

struct SumOver : Definition<schema::SumOver, ChainOp> {
  Chain steps;

  void prepare() { steps = reduction_chain(Reduction::sum, axes); }
  const Chain& chain() const override { return steps; }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override { g.add(0, broadcast(g.dy(), g.input_shape(0))); }
};
NBLA_DEFINE_OP(SumOver)

struct Sum : Composite<schema::Sum> {
  Values expand(const Values& in) const override {
    const IntList over = in[0].shape().axes(axes, "axis");
    return {without_axes(sum(in[0], over), over, keep_dims)};
  }
};
NBLA_DEFINE_OP(Sum)

struct Mean : Composite<schema::Mean> {
  Values expand(const Values& in) const override {
    const IntList over = in[0].shape().axes(axes, "axis");
    return {without_axes(mean(in[0], over), over, keep_dims)};
  }
};
NBLA_DEFINE_OP(Mean)

}  // namespace nbla::ops
