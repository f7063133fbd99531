#include "model/terms.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace nbla::model {
namespace {

void require_fit(bool overflows) { NBLA_REQUIRE(!overflows, "an expression of the sizes overflows"); }

template <class T>
void require_divisor(T divisor) {
  NBLA_REQUIRE(divisor != 0, "an expression of the sizes divides by zero");
}

int64_t whole_power(int64_t base, int64_t exponent) {
  if (base >= -1 && base <= 1) exponent = std::min(exponent, 2 + exponent % 2);
  int64_t result = 1;
  for (; exponent > 0; --exponent) require_fit(__builtin_mul_overflow(result, base, &result));
  return result;
}

// The remainder has the sign of the divisor.
int64_t floor_quotient(int64_t a, int64_t b) {
  require_divisor(b);
  require_fit(a == INT64_MIN && b == -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

double real_remainder(double a, double b) {
  require_divisor(b);
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

Number combine_reals(Operation operation, double a, double b) {
  switch (operation) {
    case Operation::add: return a + b;
    case Operation::subtract: return a - b;
    case Operation::multiply: return a * b;
    case Operation::floor_divide: return std::round((a - real_remainder(a, b)) / b);
    case Operation::remainder: return real_remainder(a, b);
    case Operation::minimum: return std::min(a, b);
    case Operation::maximum: return std::max(a, b);
    case Operation::divide: return require_divisor(b), a / b;
    case Operation::equal: return int64_t{a == b};
    case Operation::less: return int64_t{a < b};
    case Operation::floor: return truncated(std::floor(a));
    default: break;
  }
  const double power = std::pow(a, b);
  NBLA_REQUIRE(std::isfinite(power), "an expression of the sizes raises {} to the power {}", a, b);
  return power;
}

Number combine_integers(Operation operation, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (operation) {
    case Operation::add: return require_fit(__builtin_add_overflow(a, b, &result)), result;
    case Operation::subtract: return require_fit(__builtin_sub_overflow(a, b, &result)), result;
    case Operation::multiply: return require_fit(__builtin_mul_overflow(a, b, &result)), result;
    case Operation::floor_divide: return floor_quotient(a, b);
    case Operation::remainder: return floor_quotient(a, b) == a / b ? a % b : a % b + b;
    case Operation::minimum: return std::min(a, b);
    case Operation::maximum: return std::max(a, b);
    case Operation::equal: return int64_t{a == b};
    case Operation::less: return int64_t{a < b};
    case Operation::floor: return a;
    default: break;
  }
  if (operation == Operation::power && b >= 0) return whole_power(a, b);
  return combine_reals(operation, static_cast<double>(a), static_cast<double>(b));
}

}  // namespace

Number combine(Operation operation, Number first, Number second) {
  const int64_t *a = std::get_if<int64_t>(&first), *b = std::get_if<int64_t>(&second);
  if (a && b) return combine_integers(operation, *a, *b);
  return combine_reals(operation, as_real(first), as_real(second));
}

int64_t truncated(Number number) {
  if (const int64_t* whole = std::get_if<int64_t>(&number)) return *whole;
  require_fit(!(std::abs(std::get<double>(number)) < 0x1p63));
  return static_cast<int64_t>(std::get<double>(number));
}

double as_real(Number number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

}  // namespace nbla::model
