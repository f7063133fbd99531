// Affine and convolution layers that compute with binary weights, or with powers of two.
#include "schema/low_bit.hpp"

#include <bit>
#include <cmath>
#include <vector>

#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/random.hpp"
#include "ops/reduction.hpp"
#include "schema/convolution.hpp"
#include "schema/math.hpp"
#include "schema/matmul.hpp"
#include "schema/quantization.hpp"

namespace nbla::ops {
namespace {

template <class Args>
constexpr bool is_convolution = requires(Args args) { args.group; };

// The plain layer that these arguments describe.
template <class Args>
Value layer(const Args& args, const Value& x, const Value& weight, const Value& bias) {
  if constexpr (is_convolution<Args>) {
    return emit(schema::Convolution{args.base_axis, args.pad, args.stride, args.dilation, args.group}, x,
                weight, bias);
  } else {
    return emit(schema::Affine{args.base_axis}, x, weight, bias);
  }
}

void check_like_weight(const OpInfo& info, const Values& in) {
  NBLA_REQUIRE(in[2].shape() == in[1].shape(), "{} must have the shape of weight {}, got {}",
               info.input(2).name, in[1].shape(), in[2].shape());
}

template <class Args>
Value signs_of_weight(const Args& args, const Values& in) {
  check_like_weight(Args::schema_info, in);
  return emit(schema::Sign{args.quantize_zero_to}, in[1]);
}

template <class Args>
struct BinaryConnect : Composite<Args> {
  Values expand(const Values& in) const override {
    const Value signs = signs_of_weight<Args>(*this, in);
    return {layer<Args>(*this, in[0], signs, in[3]), signs};
  }
  Updates updates() const override { return {{.input = 2, .output = 1}}; }
};

template <class Args>
struct BinaryWeight : Composite<Args> {
  Values expand(const Values& in) const override {
    const Value &weight = in[1], signs = signs_of_weight<Args>(*this, in);
    NBLA_REQUIRE(weight.ndim() >= 2, "weight must have at least 2 axes, got {}", weight.shape());
    const Value alpha =
        mean(abs(weight), is_convolution<Args> ? other_axes(weight.shape(), {0}) : IntList{0});
    NBLA_REQUIRE(in[3].shape().count() == alpha.shape().count(),
                 "alpha must have {} elements, one for each output of weight {}, got {}",
                 alpha.shape().count(), weight.shape(), in[3].shape());
    const Value coarse = emit(schema::StraightThrough{}, weight, signs * alpha);
    return {layer<Args>(*this, in[0], coarse, in[4]), signs, reshape(alpha, in[3].shape())};
  }
  Updates updates() const override { return {{.input = 2, .output = 1}, {.input = 3, .output = 2}}; }
};

template <class Args>
struct Incremental : Composite<Args> {
  OpPtr freeze;  // one for all passes, since it remembers them

  void prepare() {
    const bool at_random = this->selection_algorithm == "random";
    freeze = schema::FreezeWeights{this->num_bits, this->inq_iterations, at_random}.make();
  }
  Values expand(const Values& in) const override {
    check_like_weight(Args::schema_info, in);
    const Values frozen = emit_all(freeze, {in[1], in[2], in[4]});
    return {layer<Args>(*this, in[0], frozen[0], in[3]), frozen[0], frozen[1]};
  }
  Updates updates() const override { return {{.input = 1, .output = 1}, {.input = 2, .output = 2}}; }
};

// The bits of a magnitude, which are in its order. NaN comes last.
uint32_t magnitude_bits(float x) { return std::bit_cast<uint32_t>(std::abs(x)); }

// Adding half of the mantissa's range carries into the exponent from 1.5 on.
float nearest_power_of_two(float x) {
  return std::bit_cast<float>((magnitude_bits(x) + 0x400000) & 0x7f800000);
}

}  // namespace

// The one op with a memory. nnabla's model files have no input for the count of passes or for the frozen
// values, so they cannot be state that a graph updates. A run with the last run's key repeats that run.
struct FreezeWeights : Kernel<schema::FreezeWeights> {
  struct Memory {
    int64_t passes = 0;
    RandomKey key{};
    std::vector<float> weight, frozen;
  };
  mutable Memory memory;

  Types infer(const Values& in) const override {
    NBLA_REQUIRE(num_bits >= 2 && num_bits <= 32, "num_bits must be from 2 to 32, got {}", num_bits);
    check_shape("indicator", in[1], in[0].shape());
    return {in[0].type(), in[0].type()};
  }

  void run(const Call& call) const override {
    const int64_t count = call.in[0].shape.count();
    const RandomKey key = *call.in[2].data<RandomKey>();
    if (memory.passes == 0 || key.seed != memory.key.seed || key.draw != memory.key.draw) {
      advance(call);
      memory.key = key;
      ++memory.passes;
    }
    NBLA_REQUIRE(std::ssize(memory.weight) == count, "weight has changed its size since the forward pass");
    std::ranges::copy(memory.weight, call.out[0].data());
    std::ranges::copy(memory.frozen, call.out[1].data());
  }

  void advance(const Call& call) const {
    const int64_t count = call.in[0].shape.count();
    const float *given = call.in[0].data(), *indicator = call.in[1].data();
    auto& [passes, key, weight, frozen] = memory;
    if (std::ssize(weight) != count) weight = frozen = std::vector<float>(count);
    for (int64_t i = 0; i < count; ++i) weight[i] = frozen[i] != 0 ? weight[i] : given[i];
    frozen.assign(indicator, indicator + count);
    if (!iterations.empty() && passes == iterations.back())
      std::ranges::fill(frozen, 1.0f);
    else if (iterations.contains(passes))
      freeze_half(generator_of(call));
    round_frozen();
  }

  void freeze_half(kernels::Threefry generator) const {
    std::vector<int64_t> chosen;
    for (int64_t i = 0; i < std::ssize(memory.frozen); ++i) {
      if (memory.frozen[i] == 0 && (!at_random || Dice(generator, i).coin())) chosen.push_back(i);
    }
    if (!at_random) {
      const auto size = [&](int64_t i) { return std::pair(magnitude_bits(memory.weight[i]), -i); };
      std::ranges::nth_element(chosen, chosen.begin() + chosen.size() / 2, std::greater(), size);
      chosen.resize(chosen.size() / 2);
    }
    for (const int64_t i : chosen) memory.frozen[i] = 1;
  }

  void round_frozen() const {
    float largest = 0;
    for (const float w : memory.weight) largest = std::max(largest, std::abs(w));
    const float least = std::ldexp(nearest_power_of_two(largest), 1 - (1 << (num_bits - 2)));
    for (size_t i = 0; i < memory.weight.size(); ++i) {
      float& w = memory.weight[i];
      if (memory.frozen[i] == 0 || std::isnan(w)) continue;
      w = std::abs(w) < least / 2 ? 0 : std::copysign(std::max(nearest_power_of_two(w), least), w);
    }
  }

  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override { g.add(0, g.dy()); }
};
NBLA_DEFINE_OP(FreezeWeights)

using BinaryConnectAffine = BinaryConnect<schema::BinaryConnectAffine>;
NBLA_DEFINE_OP(BinaryConnectAffine)

using BinaryConnectConvolution = BinaryConnect<schema::BinaryConnectConvolution>;
NBLA_DEFINE_OP(BinaryConnectConvolution)

using BinaryWeightAffine = BinaryWeight<schema::BinaryWeightAffine>;
NBLA_DEFINE_OP(BinaryWeightAffine)

using BinaryWeightConvolution = BinaryWeight<schema::BinaryWeightConvolution>;
NBLA_DEFINE_OP(BinaryWeightConvolution)

using INQAffine = Incremental<schema::INQAffine>;
NBLA_DEFINE_OP(INQAffine)

using INQConvolution = Incremental<schema::INQConvolution>;
NBLA_DEFINE_OP(INQConvolution)

}  // namespace nbla::ops
