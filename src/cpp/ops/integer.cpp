// Arithmetic that is exact in its operands' own dtype, and so cannot be a float32 formula.
#include "schema/integer.hpp"

#include <cmath>

#include "ops/base/checks.hpp"
#include "ops/typed.hpp"

namespace nbla::ops {
namespace {

bool is_unsigned(DType dtype) {
  return visit_dtype(dtype, []<class T>(T) { return std::is_unsigned_v<T> && !std::is_same_v<T, bool>; });
}

// In double, the quotient of two floats keeps its whole part while that is small, and the rest is exact. This
// is several times faster than std::fmod.
float float_remainder(float a, float b) {
  const double quotient = double{a} / b;
  if (!(std::abs(quotient) < 0x1p24) || std::isinf(b)) return std::fmod(a, b);
  return std::copysign(static_cast<float>(a - static_cast<double>(static_cast<int32_t>(quotient)) * b), a);
}

template <class T>
T integer_remainder(T a, T b, bool sign_of_dividend) {
  NBLA_REQUIRE(b != 0, "x1 must not hold 0 when x0 is an integer");
  if constexpr (std::is_signed_v<T>) {
    const T rest = b == -1 ? 0 : a % b;  // the least integer over -1 would trap
    return sign_of_dividend || rest == 0 || (rest < 0) == (b < 0) ? rest : rest + b;
  }
  return a % b;
}

// The dtypes that Remainder has loops for.
DType remainder_dtype(DType dtype) {
  if (is_floating(dtype)) return std::max(dtype, DType::float32);
  return dtype == DType::uint64 ? dtype : DType::int64;
}

// For `for_each_pair`.
TensorType pair_type(const Values& in, DType dtype) {
  check_shape("the second input", in[1], in[0].shape());
  NBLA_REQUIRE(in[0].dtype() == dtype && in[1].dtype() == dtype, "both inputs must be {}, got {} and {}",
               dtype, in[0].dtype(), in[1].dtype());
  return in[0].type();
}

}  // namespace

struct Remainder : Kernel<schema::Remainder> {
  Types infer(const Values& in) const override { return {pair_type(in, remainder_dtype(in[0].dtype()))}; }
  void run(const Call& call) const override {
    const auto of_integers = [&](auto a, auto b) { return integer_remainder(a, b, fmod); };
    switch (call.out[0].dtype) {
      case DType::int64: return for_each_pair<int64_t>(call, of_integers);
      case DType::uint64: return for_each_pair<uint64_t>(call, of_integers);
      case DType::float64:
        return for_each_pair<double>(call, [](double a, double b) { return std::fmod(a, b); });
      default: return for_each_pair<float>(call, float_remainder);
    }
  }
};
NBLA_DEFINE_OP(Remainder)

// As in nnabla, floats ignore `fmod`.
struct Mod2 : Composite<schema::Mod2> {
  Values expand(const Values& in) const override {
    const DType dtype = in[0].dtype(), wide = remainder_dtype(dtype);
    const Values operands = broadcast_together({cast(in[0], wide), cast(in[1], wide)});
    return {cast(emit_all(schema::Remainder{fmod}, operands)[0], dtype)};
  }
  // y = x0 - n x1, for a whole n.
  Reads grad_reads(const GradQuery& query) const override {
    return query.if_wanted(1, Reads::all_inputs() | Reads::output(0));
  }
  void grad(Grad& g) const override {
    g.add(0, g.dy());
    if (g.wants(1)) g.add(1, g.dy() * rint((g.output() - g.input(0)) / g.input(1)));
  }
};
NBLA_DEFINE_OP(Mod2)

// `given_dtype` is the dtype of the caller's array. It is checked only now, since a variable has none until
// it is written.
struct ShiftBits : Kernel<schema::ShiftBits> {
  Types infer(const Values& in) const override {
    check_number("given_dtype", given_dtype, 0, dtype_count - 1);
    return {pair_type(in, DType::uint64)};
  }
  void run(const Call& call) const override {
    const DType given = static_cast<DType>(given_dtype);
    NBLA_REQUIRE(is_unsigned(given), "x must hold unsigned integers, got {}", given);
    for_each_pair<uint64_t>(call, [&](uint64_t x, uint64_t shift) -> uint64_t {
      NBLA_REQUIRE(shift <= INT64_MAX, "shift must not be negative, got {}", static_cast<int64_t>(shift));
      return shift >= 64 ? 0 : left ? x << shift : x >> shift;
    });
  }
};
NBLA_DEFINE_OP(ShiftBits)

struct BitShift : Composite<schema::BitShift> {
  Values expand(const Values& in) const override {
    const schema::ShiftBits shift{direction == "LEFT", static_cast<int64_t>(in[0].dtype())};
    const Values operands = broadcast_together({cast(in[0], DType::uint64), cast(in[1], DType::uint64)});
    return {cast(emit_all(shift, operands)[0], in[0].dtype())};
  }
};
NBLA_DEFINE_OP(BitShift)

}  // namespace nbla::ops
