// Ops that round an array to few levels. Their gradients treat the rounding as the identity.
#include "schema/quantization.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "core/integers.hpp"
#include "ops/base/chain.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "schema/extremes.hpp"
#include "schema/math.hpp"

namespace nbla::ops {
namespace {

Value round_half_away(const Value& x) { return emit(schema::Round{}, x); }
Value clamp(const Value& x, const Value& low, const Value& high) { return min(max(x, low), high); }

Value fused(FunctionRef<Value()> body) {
  return in_one_pass([&] { return Values{body()}; })[0];
}

// dy, but zero where `clipped()` holds.
Value unless(FunctionRef<Truth()> clipped, const Value& dy) {
  return fused([&] { return select(clipped(), 0, dy); });
}

void check_broadcasts(const OpInfo& info, const Values& in) {
  for (int i = 1; i < in.size(); ++i) {
    Shape both = in[0].shape();
    NBLA_REQUIRE(broadcast_into(both, in[i].shape()) && both == in[0].shape(),
                 "{} must have the size of x {} or size 1 on each axis, got {}", info.input(i).name,
                 in[0].shape(), in[i].shape());
  }
}

void check_bits(int64_t n, int64_t least) {
  NBLA_REQUIRE(n >= least && n <= 64, "n must be from {} to 64, got {}", least, n);
}

}  // namespace

struct StraightThrough : Composite<schema::StraightThrough> {
  Values expand(const Values& in) const override { return {in[1]}; }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override { g.add(0, g.dy()); }
};
NBLA_DEFINE_OP(StraightThrough)

struct FixedPointQuantize : Composite<schema::FixedPointQuantize> {
  double high() const { return (std::exp2(n - sign) - 1) * static_cast<float>(delta); }
  double low() const { return sign ? -high() : 0; }

  Values expand(const Values& in) const override {
    check_bits(n, 1 + sign);
    NBLA_REQUIRE(static_cast<float>(delta) > 0 && std::isfinite(delta), "delta must be positive, got {}",
                 delta);
    return {fused([&] { return round_half_away(clamp(in[0], low(), high()) / delta) * delta; })};
  }
  Reads grad_reads(const GradQuery&) const override { return ste_fine_grained ? Reads::input(0) : Reads{}; }
  void grad(Grad& g) const override {
    const auto clipped = [&] { return g.input(0) < low() || g.input(0) > high(); };
    g.add(0, ste_fine_grained ? unless(clipped, g.dy()) : g.dy());
  }
};
NBLA_DEFINE_OP(FixedPointQuantize)

struct Pow2Quantize : Composite<schema::Pow2Quantize> {
  static Value exponent(const Value& x) { return rint(log(abs(x)) * std::numbers::log2e); }

  Values expand(const Values& in) const override {
    check_bits(n, 1 + sign + with_zero);
    NBLA_REQUIRE(m >= -126 && m <= 127, "m must be from -126 to 127, got {}", m);
    const double least = m + 1 - std::exp2(n - sign - with_zero);
    return {fused([&] {
      const Value &x = in[0], power = exponent(sign ? x : max(x, 0));
      Value size = pow(2, clamp(power, least, m));
      if (with_zero) size = select(power < least, 0, size);
      return sign ? select(x < 0, -size, size) : size;
    })};
  }
  Reads grad_reads(const GradQuery&) const override { return ste_fine_grained ? Reads::input(0) : Reads{}; }
  void grad(Grad& g) const override {
    const auto clipped = [&] {
      const Truth large = exponent(g.input(0)) > m;
      return sign ? large : large || g.input(0) < 0;
    };
    g.add(0, ste_fine_grained ? unless(clipped, g.dy()) : g.dy());
  }
};
NBLA_DEFINE_OP(Pow2Quantize)

struct MinMaxQuantize : Composite<schema::MinMaxQuantize> {
  enum Input { x, qr_min, qr_max, ql_min, ql_max };
  enum Output { y, new_min, new_max, lowest, highest };

  // One end of the range for this pass.
  Value bound(const Values& in, Input which) const {
    const Value& given = in[which];
    if (!x_min_max) return given;
    NBLA_REQUIRE(in[x].shape().count() > 0, "x_min_max needs an x that is not empty, got {}", in[x].shape());
    IntList axes;
    for (int axis = 0; axis < in[x].ndim(); ++axis) {
      const int from_end = axis - in[x].ndim();
      if (-from_end > given.ndim() || given.dim(from_end) == 1) axes.push_back(axis);
    }
    const Value seen = reshape(emit(schema::ExtremeOver{axes, which == qr_max}, in[x]), given.shape());
    return ema ? decay * given + (1 - decay) * seen : seen;
  }

  // The range is shifted until zero is one of its levels.
  Values expand(const Values& in) const override {
    check_broadcasts(info(), in);
    NBLA_REQUIRE(in[qr_min].shape() == in[qr_max].shape(),
                 "qr_min and qr_max must have one shape, got {} and {}", in[qr_min].shape(),
                 in[qr_max].shape());
    const Value start = bound(in, qr_min), wanted_end = bound(in, qr_max);
    const Value end = select(wanted_end - start < eps, start + eps, wanted_end);
    const Value step = (end - start) / (in[ql_max] - in[ql_min]);
    const Value zero = round_half_away(clamp(in[ql_min] - start / step, in[ql_min], in[ql_max]));
    const Value low = (in[ql_min] - zero) * step, high = (in[ql_max] - zero) * step;
    return {fused([&] { return round_half_away((clamp(in[x], low, high) - low) / step) * step + low; }),
            start, end, low, high};
  }
  Updates updates() const override {
    Updates result{{.input = qr_max, .output = new_max}};
    if (x_min_max) result.push_back({.input = qr_min, .output = new_min});
    return result;
  }

  Reads grad_reads(const GradQuery&) const override {
    return Reads::input(x) | Reads::output(lowest) | Reads::output(highest);
  }
  // Each end of a range that is trained gets the gradient of what it clipped.
  void grad(Grad& g) const override {
    const auto below = [&] { return g.input(x) < g.output(lowest); };
    const auto above = [&] { return g.input(x) > g.output(highest); };
    const Value dy = g.dy();
    if (g.wants(x)) g.add(x, ste_fine_grained ? unless([&] { return below() || above(); }, dy) : dy);
    if (x_min_max || ema) return;
    if (g.wants(qr_min)) g.add(qr_min, unless([&] { return !below(); }, dy));
    if (g.wants(qr_max)) g.add(qr_max, unless([&] { return !above(); }, dy));
  }
};
NBLA_DEFINE_OP(MinMaxQuantize)

struct RankedMagnitude : Kernel<schema::RankedMagnitude> {
  Types infer(const Values& in) const override {
    check_number("rank", rank, 0, in[0].shape().count() - 1);
    return {TensorType{}};
  }
  int64_t workspace(const Call& call) const override { return round_up(4 * call.in[0].shape.count(), 64); }
  // Without its sign, a float's bits are in the order of its magnitude.
  void run(const Call& call) const override {
    const int64_t count = call.in[0].shape.count();
    const float* x = call.in[0].data();
    uint32_t* bits = static_cast<uint32_t*>(call.workspace);
    for (int64_t i = 0; i < count; ++i) bits[i] = std::bit_cast<uint32_t>(std::abs(x[i]));
    std::nth_element(bits, bits + rank, bits + count);
    *call.out[0].data() = std::bit_cast<float>(bits[rank]);
  }
};
NBLA_DEFINE_OP(RankedMagnitude)

struct Prune : Composite<schema::Prune> {
  Values expand(const Values& in) const override {
    NBLA_REQUIRE(rate >= 0 && rate <= 1, "rate must be from 0 to 1, got {}", rate);
    const Value& x = in[0];
    const int64_t last = x.shape().count() - 1;
    if (rate == 1 || last < 0) return {emit(schema::StraightThrough{}, x, constant(x.shape(), 0))};
    // In float32, as in nnabla, so that the same element is chosen.
    const auto rank = static_cast<int64_t>(static_cast<float>(last) * static_cast<float>(rate));
    const Value threshold = emit(schema::RankedMagnitude{std::min(rank, last)}, x);
    return {emit(schema::StraightThrough{}, x, unless([&] { return abs(x) < threshold; }, x))};
  }
};
NBLA_DEFINE_OP(Prune)

struct QuantizeLinear : Composite<schema::QuantizeLinear> {
  Values expand(const Values& in) const override {
    check_broadcasts(info(), in);
    // NumPy numbers int8, uint8, int16, uint16, int32 and uint32 from 1 to 6.
    NBLA_REQUIRE(dtype >= 1 && dtype <= 6,
                 "dtype must be an integer type of 8 to 32 bits, got NumPy's number {}", dtype);
    const double levels = std::exp2(8 << (dtype - 1) / 2), least = dtype % 2 ? -levels / 2 : 0;
    return {fused([&] {
      const Value scaled = in[0] / in[1],
                  whole = round_mode == "HALF_TO_EVEN" ? rint(scaled) : round_half_away(scaled);
      return clamp(whole + in[2], least + narrow_range, least + levels - 1);
    })};
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override { g.add(0, g.dy() / g.input(1)); }
};
NBLA_DEFINE_OP(QuantizeLinear)

struct DequantizeLinear : Composite<schema::DequantizeLinear> {
  Values expand(const Values& in) const override {
    check_broadcasts(info(), in);
    return {fused([&] { return (in[0] - in[2]) * in[1]; })};
  }
};
NBLA_DEFINE_OP(DequantizeLinear)

}  // namespace nbla::ops
