// Activations that know about channels.
#include "schema/rectifiers.hpp"

#include "ops/base/chain.hpp"
#include "ops/base/expressions.hpp"
#include "schema/activation.hpp"

namespace nbla::ops {

struct PReLU : Composite<schema::PReLU> {
  Values expand(const Values& in) const override {
    const Value &x = in[0], &slope = in[1];
    Shape spread(x.ndim(), 1);
    if (slope.shape().count() != 1) {
      const int channels = x.shape().axis(base_axis, "base_axis");
      spread[channels] = x.dim(channels);
      NBLA_REQUIRE(slope.shape() == Shape{x.dim(channels)},
                   "x1 must be one slope, or have shape ({},) for x0 {} and base_axis {}, got {}",
                   x.dim(channels), x.shape(), base_axis, slope.shape());
    }
    return {emit(schema::SlopedReLU{}, x, reshape(slope, spread))};
  }
};
NBLA_DEFINE_OP(PReLU)

// At 0, the second half has the slope and the first has none.
struct CReLU : Composite<schema::CReLU> {
  Values expand(const Values& in) const override {
    const Value& x = in[0];
    const Values halves = in_one_pass([&] { return Values{emit(schema::ReLU{}, x), at_least(0 - x, 0)}; });
    return {concatenate(halves, x.shape().axis(axis))};
  }
};
NBLA_DEFINE_OP(CReLU)

struct CELU : Composite<schema::CELU> {
  Values expand(const Values& in) const override {
    const Value& x = in[0];
    const schema::ELU elu{.alpha = alpha};
    return {
        concatenate(in_one_pass([&] { return Values{emit(elu, x), emit(elu, -x)}; }), x.shape().axis(axis))};
  }
};
NBLA_DEFINE_OP(CELU)

}  // namespace nbla::ops
