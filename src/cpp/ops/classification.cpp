// Losses and metrics over scores for classes.
#include "schema/classification.hpp"

#include <cfloat>

#include "core/copy.hpp"
#include "ops/base/checks.hpp"
#include "ops/labels.hpp"
#include "ops/lines.hpp"
#include "schema/extremes.hpp"
#include "schema/softmax.hpp"

namespace nbla::ops {

struct CategoricalCrossEntropy : Composite<schema::CategoricalCrossEntropy> {
  // The smallest float keeps the loss finite at a probability of 0.
  Values expand(const Values& in) const override {
    const Value p = emit(schema::PickLabel{.axis = axis}, in[0], in[1]);
    const Truth counts = in[1] >= 0;
    return {in_one_pass([&] { return Values{0 - log(select(counts, at_least(p, 0) + FLT_MIN, 1))}; })[0], p};
  }
};
NBLA_DEFINE_OP(CategoricalCrossEntropy)

struct KLMultinomial : Composite<schema::KLMultinomial> {
  Values expand(const Values& in) const override {
    constexpr double floor = 1e-8;
    const Value &p = in[0], &q = in[1];
    NBLA_REQUIRE(p.shape() == q.shape(), "q must have the shape of p {}, got {}", p.shape(), q.shape());
    const IntList over = sample_axes(p.shape(), base_axis);
    const Value total = in_one_pass([&] { return Values{sum(p * log((p + floor) / (q + floor)), over)}; })[0];
    return {reshape(total, Merger(p.shape(), over).with_last(1))};
  }
};
NBLA_DEFINE_OP(KLMultinomial)

struct TopNError : Composite<schema::TopNError> {
  Values expand(const Values& in) const override {
    NBLA_REQUIRE(n >= 1, "n must be at least 1, got {}", n);
    const Value &x = in[0], score = emit(schema::PickLabel{.axis = axis}, x, in[1]);
    const Value place =
        in_one_pass([&] { return Values{sum((!(x < score)).value, {x.shape().axis(axis)})}; })[0];
    return {(place > n && in[1] >= 0).value};
  }
};
NBLA_DEFINE_OP(TopNError)

struct CountPairs : Kernel<schema::CountPairs> {
  Types infer(const Values& in) const override {
    check_shape("target", in[1], in[0].shape());
    return {{{classes, classes}, DType::int32}};
  }
  void run(const Call& call) const override {
    const int64_t *const predictions = call.in[0].data<int64_t>(), *const labels = call.in[1].data<int64_t>();
    int32_t* const counts = call.out[0].data<int32_t>();
    fill(call.out[0], 0);
    for_each_label(call.in[1], classes, [&](int64_t sample, int64_t) {
      check_number("a prediction", predictions[sample], 0, classes - 1);
      ++counts[labels[sample] * classes + predictions[sample]];
    });
  }
};
NBLA_DEFINE_OP(CountPairs)

struct ConfusionMatrix : Composite<schema::ConfusionMatrix> {
  Values expand(const Values& in) const override {
    check_target(in[0], in[1], axis);
    const Value predictions = emit(schema::ArgExtreme{.axis = axis, .largest = true}, in[0]);
    return {emit(schema::CountPairs{.classes = in[0].dim(axis)}, predictions, in[1])};
  }
};
NBLA_DEFINE_OP(ConfusionMatrix)

}  // namespace nbla::ops
