#include "schema/softmax.hpp"

#include "core/copy.hpp"
#include "kernels/softmax.hpp"
#include "ops/base/chain.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/labels.hpp"

namespace nbla::ops {
namespace {

template <class Args, bool logarithm>
struct SoftmaxKernel : Kernel<Args> {
  Types infer(const Values& in) const override {
    in[0].shape().axis(this->axis);
    return {in[0].type()};
  }
  void arrange(Arrangement& a) const override {
    const AxisOrder order = with_axis_last(a.input(0).shape.ndim(), a.input(0).shape.axis(this->axis));
    a.require(0, order);
    a.produce(0, order);
  }
  void run(const Call& call) const override {
    const Shape& shape = call.in[0].shape;
    const int64_t columns = shape[shape.axis(this->axis)];
    kernels::softmax_rows(call.in[0].data(), call.out[0].data(), shape.count() / columns, columns, logarithm);
  }
  bool can_overwrite(int, int) const override { return true; }

  Reads grad_reads(const GradQuery&) const override { return Reads::output(0); }
  void grad(Grad& g) const override {
    const Value &y = g.output(), dy = g.dy();
    const IntList axes{y.shape().axis(this->axis)};
    const Value total = in_one_pass([&] { return Values{sum(logarithm ? dy : dy * y, axes)}; })[0];
    g.add(0, in_one_pass([&] { return Values{logarithm ? dy - exp(y) * total : y * (dy - total)}; })[0]);
  }
};

}  // namespace

using Softmax = SoftmaxKernel<schema::Softmax, false>;
NBLA_DEFINE_OP(Softmax)

using LogSoftmax = SoftmaxKernel<schema::LogSoftmax, true>;
NBLA_DEFINE_OP(LogSoftmax)

struct PickLabel : Kernel<schema::PickLabel> {
  Types infer(const Values& in) const override {
    check_target(in[0], in[1], axis);
    return {{in[1].shape()}};
  }
  void arrange(Arrangement& a) const override {
    a.require(0, with_axis_last(a.input(0).shape.ndim(), a.input(0).shape.axis(axis)));
  }
  void run(const Call& call) const override {
    const float* const x = call.in[0].data();
    float* const y = call.out[0].data();
    fill(call.out[0], 0);
    for_each_label(call.in[1], call.in[0].shape.dim(axis),
                   [&](int64_t sample, int64_t position) { y[sample] = x[position]; });
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override {
    g.add(0, emit(schema::PlaceAtLabel{.axis = axis, .classes = g.input_shape(0).dim(axis)}, g.dy(),
                  g.input(1)));
  }
};
NBLA_DEFINE_OP(PickLabel)

struct PlaceAtLabel : Kernel<schema::PlaceAtLabel> {
  Types infer(const Values& in) const override {
    check_target(in[0], in[1], axis);
    check_shape("x", in[0], in[1].shape());
    return {{in[0].shape().with_dim(axis, classes)}};
  }
  void arrange(Arrangement& a) const override {
    a.produce(0, with_axis_last(a.input(0).shape.ndim(), a.input(0).shape.axis(axis)));
  }
  void run(const Call& call) const override {
    const float* const x = call.in[0].data();
    float* const y = call.out[0].data();
    fill(call.out[0], 0);
    for_each_label(call.in[1], classes, [&](int64_t sample, int64_t position) { y[position] = x[sample]; });
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override { g.add(0, emit(schema::PickLabel{.axis = axis}, g.dy(), g.input(1))); }
};
NBLA_DEFINE_OP(PlaceAtLabel)

struct SoftmaxCrossEntropy : Composite<schema::SoftmaxCrossEntropy> {
  Values expand(const Values& in) const override {
    const Value log_probabilities = emit(schema::LogSoftmax{.axis = axis}, in[0]);
    return {0 - emit(schema::PickLabel{.axis = axis}, log_probabilities, in[1]), log_probabilities};
  }
};
NBLA_DEFINE_OP(SoftmaxCrossEntropy)

}  // namespace nbla::ops
