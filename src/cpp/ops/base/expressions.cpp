#include "ops/base/expressions.hpp"

#include "schema/activation.hpp"
#include "schema/arithmetic.hpp"
#include "schema/logic.hpp"
#include "schema/math.hpp"
#include "schema/reduction.hpp"
#include "schema/shape.hpp"

namespace nbla::ops {
namespace {

// An op on two arrays, or its form for an array and a number on whichever side there is one.
template <class Arrays, class NumberRight, class NumberLeft = NumberRight>
Value binary(const Value& a, const Value& b) {
  if (b.number()) return emit(NumberRight{.val = *b.number()}, a);
  if (a.number()) return emit(NumberLeft{.val = *a.number()}, b);
  return emit(Arrays{}, a, b);
}

}  // namespace

Value constant(const Shape& shape, double number) {
  return emit(schema::Constant{.val = number, .shape = shape});
}

Value cast(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : emit(schema::Cast{.dtype = static_cast<int64_t>(dtype)}, x);
}

Value reshape(const Value& x, const Shape& shape) {
  return x.shape() == shape ? x : emit(schema::Reshape{.shape = shape, .inplace = false}, x);
}

Value transpose(const Value& x, const IntList& axes) {
  return std::ranges::is_sorted(axes) ? x : emit(schema::Transpose{.axes = axes}, x);
}

Value move_axis(const Value& x, int from, int to) {
  IntList axes = iota(x.ndim());
  axes.erase(x.shape().axis(from));
  axes.insert(x.shape().axis(to), x.shape().axis(from));
  return transpose(x, axes);
}

Value broadcast(const Value& x, const Shape& shape) {
  if (x.number()) return constant(shape, *x.number());
  return x.shape() == shape ? x : emit(schema::Broadcast{.shape = shape}, x);
}

Value slice(const Value& x, int axis, int64_t start, int64_t count, int64_t step) {
  if (count == x.dim(axis) && step == 1) return x;
  schema::Slice args{.start = IntList(x.ndim(), 0), .stop = x.shape(), .step = IntList(x.ndim(), 1)};
  const int64_t stop = start + count * step;
  args.start[axis] = start;
  args.stop[axis] = stop < 0 ? -x.dim(axis) - 1 : stop;  // a negative stop would count from the end
  args.step[axis] = step;
  return emit(args, x);
}

Value concatenate(const Values& parts, int axis) {
  return parts.size() == 1 ? parts[0] : emit_all(schema::Concatenate{.axis = axis}, parts)[0];
}

Value sum(const Value& x, const IntList& axes) {
  const bool trivial = std::ranges::all_of(axes, [&](int64_t axis) { return x.shape()[axis] == 1; });
  return trivial ? x : emit(schema::SumOver{.axes = axes}, x);
}

Value mean(const Value& x, const IntList& axes) {
  return sum(x, axes) / static_cast<double>(x.shape().permuted(axes).count());
}

Value sum_to(const Value& x, const Shape& shape) {
  if (x.number()) return broadcast(x, shape);
  if (x.shape() == shape) return x;
  const int added = x.ndim() - shape.ndim();
  IntList axes;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (x.dim(axis) != 1 && (axis < added || shape[axis - added] == 1)) axes.push_back(axis);
  }
  const Value total = sum(x, axes);
  return broadcast(reshape(total, total.shape().slice(std::max(added, 0), total.ndim())), shape);
}

void accumulate(Value& total, const Value& term) { total = total ? total + term : term; }

Value operator+(const Value& a, const Value& b) { return binary<schema::Add2, schema::AddScalar>(a, b); }
Value operator*(const Value& a, const Value& b) { return binary<schema::Mul2, schema::MulScalar>(a, b); }
Value operator-(const Value& x) { return x.number() ? Value(-*x.number()) : x * -1; }

Value operator-(const Value& a, const Value& b) {
  if (b.number()) return a + -b;
  return a.number() ? emit(schema::RSubScalar{.val = *a.number()}, b) : emit(schema::Sub2{}, a, b);
}

Value operator/(const Value& a, const Value& b) {
  if (a.number() && !b.number()) return emit(schema::RDivScalar{.val = *a.number()}, b);
  return emit(schema::Div2{}, a, b);
}

Truth operator<(const Value& a, const Value& b) {
  return {binary<schema::Less, schema::LessScalar, schema::GreaterScalar>(a, b)};
}
Truth operator<=(const Value& a, const Value& b) {
  return {binary<schema::LessEqual, schema::LessEqualScalar, schema::GreaterEqualScalar>(a, b)};
}
Truth operator>(const Value& a, const Value& b) { return b < a; }
Truth operator>=(const Value& a, const Value& b) { return b <= a; }
Truth operator==(const Value& a, const Value& b) {
  return {binary<schema::Equal, schema::EqualScalar>(a, b)};
}
Truth operator!=(const Value& a, const Value& b) {
  return {binary<schema::NotEqual, schema::NotEqualScalar>(a, b)};
}
Truth operator&&(const Truth& a, const Truth& b) { return {emit(schema::LogicalAnd{}, a.value, b.value)}; }
Truth operator||(const Truth& a, const Truth& b) { return {emit(schema::LogicalOr{}, a.value, b.value)}; }
Truth operator!=(const Truth& a, const Truth& b) { return {emit(schema::LogicalXor{}, a.value, b.value)}; }
Truth operator!(const Truth& a) { return {emit(schema::LogicalNot{}, a.value)}; }
Truth is_nan(const Value& x) { return {emit(schema::IsNaN{}, x)}; }

Value select(const Truth& condition, const Value& a, const Value& b) {
  return emit(schema::Select{}, condition.value, a, b);
}

Value fma(const Value& a, const Value& b, const Value& c) { return a * b + c; }
Value min(const Value& a, const Value& b) { return binary<schema::Minimum2, schema::MinimumScalar>(a, b); }
Value max(const Value& a, const Value& b) { return binary<schema::Maximum2, schema::MaximumScalar>(a, b); }
// At the bound itself the gradient is that of x, so a clamp that only guards a branch changes no derivative.
Value at_least(const Value& x, const Value& low) { return select(x < low, low, x); }
Value at_most(const Value& x, const Value& high) { return select(x > high, high, x); }
Value copysign(const Value& size, const Value& sign) { return emit(schema::CopySign{}, size, sign); }
Value pow(const Value& base, const Value& exponent) {
  return binary<schema::Pow2, schema::PowScalar, schema::RPowScalar>(base, exponent);
}
Value atan2(const Value& y, const Value& x) { return emit(schema::ATan2{}, y, x); }

Value abs(const Value& x) { return emit(schema::Abs{}, x); }
Value rint(const Value& x) { return emit(schema::Rint{}, x); }
Value floor(const Value& x) { return emit(schema::Floor{}, x); }
Value ceil(const Value& x) { return emit(schema::Ceil{}, x); }
Value sqrt(const Value& x) { return emit(schema::Sqrt{}, x); }
Value exp(const Value& x) { return emit(schema::Exp{}, x); }
Value expm1(const Value& x) { return emit(schema::Expm1{}, x); }
Value log(const Value& x) { return emit(schema::Log{}, x); }
Value log1p(const Value& x) { return emit(schema::Log1p{}, x); }
Value tanh(const Value& x) { return emit(schema::Tanh{}, x); }
Value erf(const Value& x) { return emit(schema::Erf{}, x); }
Value sin(const Value& x) { return emit(schema::Sin{}, x); }
Value cos(const Value& x) { return emit(schema::Cos{}, x); }

}  // namespace nbla::ops
