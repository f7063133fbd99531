// The everyday ops as functions and operators on Values. Operands broadcast as in NumPy.
#pragma once

#include "ops/base/value.hpp"

namespace nbla::ops {

Value constant(const Shape& shape, double number);

// These emit nothing if there is nothing to do.
Value cast(const Value& x, DType dtype);
Value reshape(const Value& x, const Shape& shape);
Value transpose(const Value& x, const IntList& axes);
Value move_axis(const Value& x, int from, int to);  // negative axes count from the end
Value broadcast(const Value& x, const Shape& shape);
Value slice(const Value& x, int axis, int64_t start, int64_t count, int64_t step = 1);
Value concatenate(const Values& parts, int axis);

// The reduced axes stay, with size 1. `axes` must be sorted and not negative.
Value sum(const Value& x, const IntList& axes);
Value mean(const Value& x, const IntList& axes);
// Undoes broadcasting: sums over, or stretches along, whatever axes it takes to reach `shape`.
Value sum_to(const Value& x, const Shape& shape);

// total += term, where a null total counts as zero.
void accumulate(Value& total, const Value& term);

// The result of a comparison, as 1 and 0. It has a type of its own so that !, && and || keep their plain
// meaning on Values, which is to test for absence.
struct Truth {
  Value value;
};

// The vocabulary of formulas (formulas/formula.hpp).
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator-(const Value& x);
Truth operator<(const Value& a, const Value& b);
Truth operator<=(const Value& a, const Value& b);
Truth operator>(const Value& a, const Value& b);
Truth operator>=(const Value& a, const Value& b);
Truth operator==(const Value& a, const Value& b);
Truth operator!=(const Value& a, const Value& b);
Truth operator&&(const Truth& a, const Truth& b);
Truth operator||(const Truth& a, const Truth& b);
Truth operator!=(const Truth& a, const Truth& b);
Truth operator!(const Truth& a);
Value select(const Truth& condition, const Value& a, const Value& b);
Value fma(const Value& a, const Value& b, const Value& c);
Value min(const Value& a, const Value& b);
Value max(const Value& a, const Value& b);
Value at_least(const Value& x, const Value& low);
Value at_most(const Value& x, const Value& high);
Value copysign(const Value& size, const Value& sign);
Value pow(const Value& base, const Value& exponent);
Value atan2(const Value& y, const Value& x);
Value abs(const Value& x);
Truth is_nan(const Value& x);
Value rint(const Value& x);
Value floor(const Value& x);
Value ceil(const Value& x);
Value sqrt(const Value& x);
Value exp(const Value& x);
Value expm1(const Value& x);
Value log(const Value& x);
Value log1p(const Value& x);
Value tanh(const Value& x);
Value erf(const Value& x);
Value sin(const Value& x);
Value cos(const Value& x);

}  // namespace nbla::ops
