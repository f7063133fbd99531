#include "exec/plan/passes/level_patterns.hpp"

#include <cmath>

#include "exec/plan/passes/level_buffers.hpp"
#include "schema/arithmetic.hpp"
#include "schema/math.hpp"
#include "schema/padding.hpp"
#include "schema/shape.hpp"

namespace nbla::exec::plan {
namespace {

bool is_whole(double number) { return std::abs(number) <= 1 << 16 && number == std::rint(number); }

bool is_power_of_two(double number) {
  int exponent;
  return std::frexp(number, &exponent) == 0.5 && std::abs(exponent) < 100;
}

}  // namespace

bool pads_with_zeros(const Step* step) {
  const auto* padding = match<schema::Extend>(step);
  return padding && padding->border == "constant" && padding->value == 0;
}

bool changes_no_number(const Step* step) {
  const auto* scaling = match<schema::MulScalar>(step);
  const auto* shift = match<schema::AddScalar>(step);
  return (scaling && scaling->val == 1) || (shift && shift->val == 0);
}

// Goes back over steps that only rearrange the elements, and gives the step before them.
const Step* LevelPatterns::skip_moves(int& value, ViewSteps& views) const {
  for (;;) {
    const Step* step = uses_.producer(value);
    if (match<schema::Reshape>(step) || match<schema::Transpose>(step)) {
      views.push_back(step);
    } else if (!changes_no_number(step)) {
      return step;
    }
    value = step->inputs[0];
  }
}

Coefficient LevelPatterns::coefficient(int value) const {
  if (program_.shape(value).count() != 1) return {.value = value};
  ViewSteps views;
  skip_moves(value, views);
  const auto known = program_.constants.find(value);
  if (known == program_.constants.end() || known->second.dtype != DType::float32) return {.value = value};
  return {*known->second.data()};
}

// Goes back over min(max(x, low), high), if its bounds are whole.
std::optional<LevelPatterns::Bounds> LevelPatterns::skip_clamp(int& value) const {
  const Step* const upper = uses_.producer(value);
  const auto* high = match<schema::MinimumScalar>(upper);
  const Step* const lower = high ? uses_.producer(upper->inputs[0]) : nullptr;
  const auto* low = match<schema::MaximumScalar>(lower);
  if (!low || !is_whole(low->val) || !is_whole(high->val) || low->val > high->val) return std::nullopt;
  value = lower->inputs[0];
  return Bounds{static_cast<float>(low->val), static_cast<float>(high->val)};
}

bool LevelPatterns::is_whole_within(const Coefficient& coefficient, Bounds bounds) const {
  const auto [number, array] = coefficient;
  if (array == none) return is_whole(number) && number >= bounds.low && number <= bounds.high;
  int value = array;
  ViewSteps views;
  skip_moves(value, views);
  const std::optional<Bounds> own = skip_clamp(value);
  return own && own->low >= bounds.low && own->high <= bounds.high &&
         match<schema::Rint>(uses_.producer(value));
}

// It is one of these, where only the first may lack its factor:
//   scale * clamp(rint(x / divisor), -zero, highest - zero)
//   clamp(rint(x / divisor) + zero, 0, highest) - zero, for a zero point that is found at run time
std::optional<QuantizedActivations> LevelPatterns::activations(int value) const {
  QuantizedActivations found{};
  const Step* step = skip_moves(value, found.views);
  // Any view may come before the rounding instead, and so may padding with zero, which is a level.
  while (step && (is_view(*step) || pads_with_zeros(step))) {
    found.views.push_back(step);
    step = skip_moves(value = step->inputs[0], found.views);
  }
  if (const kernels::LevelGrid* grid = grid_of(step))
    return QuantizedActivations{
        value, found.views, {grid->step}, {-grid->low}, {grid->step}, grid->high - grid->low, true};
  if (const auto* scaling = match<schema::MulScalar>(step)) {
    found.scale = {static_cast<float>(scaling->val)};
    step = skip_moves(value = step->inputs[0], found.views);
  }
  const auto has_single_operand = [&](const Step* binary) {
    return program_.shape(binary->inputs[1]).count() == 1 &&
           program_.shape(binary->inputs[0]) == program_.shape(binary->outputs[0]);
  };
  const bool is_dynamic = match<schema::Sub2>(step) && has_single_operand(step);
  if (is_dynamic) {
    found.zero = coefficient(step->inputs[1]);
    skip_moves(value = step->inputs[0], found.views);
  }
  const std::optional<Bounds> bounds = skip_clamp(value);
  if (!bounds || bounds->high - bounds->low > kernels::highest_byte) return std::nullopt;
  found.highest = bounds->high - bounds->low;
  step = uses_.producer(value);
  if (is_dynamic) {
    if (bounds->low != 0 || !match<schema::Add2>(step) || !has_single_operand(step) ||
        coefficient(step->inputs[1]) != found.zero)
      return std::nullopt;
    step = uses_.producer(step->inputs[0]);
  } else {
    found.zero = {-bounds->low};
  }
  if (!match<schema::Rint>(step) || !is_whole_within(found.zero, {0, found.highest})) return std::nullopt;
  found.source = step->inputs[0];
  step = uses_.producer(found.source);
  const auto* scaling = match<schema::MulScalar>(step);
  if (match<schema::Div2>(step) && has_single_operand(step)) {
    found.divisor = coefficient(step->inputs[1]);
    found.source = step->inputs[0];
  } else if (scaling && is_power_of_two(scaling->val)) {
    found.divisor = {static_cast<float>(1 / scaling->val)};
    found.source = step->inputs[0];
  }
  return found;
}

std::optional<QuantizedWeights> LevelPatterns::weights(int value) const {
  QuantizedWeights found{};
  const Step* step = skip_moves(value, found.views);
  const auto go_back = [&] {
    do step = uses_.producer(step->inputs[0]);
    while (changes_no_number(step));
  };
  if (const auto* scaling = match<schema::MulScalar>(step); scaling || match<schema::Mul2>(step)) {
    found.scales = scaling ? Coefficient{static_cast<float>(scaling->val)} : coefficient(step->inputs[1]);
    go_back();
  }
  if (const auto* shift = match<schema::AddScalar>(step); shift || match<schema::Sub2>(step)) {
    found.zeros = shift ? Coefficient{static_cast<float>(-shift->val)} : coefficient(step->inputs[1]);
    go_back();
  }
  if (!match<schema::Cast>(step) || program_.types[step->outputs[0]].dtype != DType::float32)
    return std::nullopt;
  found.levels = step->inputs[0];
  const TensorType& type = program_.types[found.levels];
  const Bounds bounds = type.dtype == DType::int8 ? Bounds{INT8_MIN, INT8_MAX} : Bounds{0, UINT8_MAX};
  const bool fits =
      is_byte(type.dtype) && type.shape == program_.shape(value) && is_whole_within(found.zeros, bounds);
  return fits ? std::optional(found) : std::nullopt;
}

}  // namespace nbla::exec::plan
