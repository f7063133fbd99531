#include "utils/data/numbers.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "core/error.hpp"
#include "utils/files/text.hpp"

namespace nbla::utils {
namespace {

// In lower case, with ASCII for the other minus signs and for what parts groups of digits.
std::string simplified(std::string_view cell) {
  std::string text = lowered(cell);
  if (is_ascii(text)) return text;
  for (const char* minus : {"\u2212", "\u2013"}) text = replaced(text, minus, "-");
  for (const char* space : {"\u00a0", "\u202f", "\u2009", "\u2019"}) text = replaced(text, space, " ");
  return text;
}

bool take(std::string_view& text, std::string_view any_of) {
  if (text.empty() || any_of.find(text[0]) == any_of.npos) return false;
  text.remove_prefix(1);
  return true;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

int take_sign(std::string_view& text) {
  const bool is_negative = text.starts_with('-');
  take(text, "+-");
  return is_negative ? -1 : 1;
}

std::optional<double> read_number(std::string_view text, std::string_view mark,
                                  std::string_view group_marks) {
  const int sign = take_sign(text);
  if (text == "nan") return NAN;
  if (text == "inf" || text == "infinity") return sign * INFINITY;
  std::string digits(take_digits(text));
  if (!digits.empty() && digits.size() <= 3 && digits[0] != '0') {
    while (take(text, group_marks)) {
      const std::string_view group = take_digits(text);
      if (group.size() != 3) return std::nullopt;
      digits += group;
    }
  }
  const std::string_view fraction = take(text, mark) ? take_digits(text) : "";
  digits += fraction;
  int64_t exponent = 0;
  if (take(text, "e")) {
    const int exponent_sign = take_sign(text);
    const std::string_view size = take_digits(text);
    if (size.empty()) return std::nullopt;
    for (const char digit : size) exponent = std::min(10 * exponent + digit - '0', int64_t{1} << 40);
    exponent *= exponent_sign;
  }
  if (digits.empty() || !text.empty()) return std::nullopt;
  // Without a decimal mark, the locale has no say.
  digits.append("e").append(std::to_string(exponent - std::ssize(fraction)));
  return sign * std::strtod(digits.c_str(), nullptr);
}

}  // namespace

std::optional<int64_t> whole_number(std::string_view text) {
  uint32_t number;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

Readings::Readings(std::string_view cell) {
  const std::string text = simplified(cell);
  with_point = read_number(text, ".", ", '");
  with_comma = read_number(text, ",", ". '");
}

void DecimalMark::observe(std::string_view cell) {
  const bool has_comma = cell.find(',') != cell.npos;
  if (!has_comma && (point_is_proven_ || cell.find('.') == cell.npos)) return;
  const Readings readings(cell);
  has_commas_ |= has_comma && readings.is_number();
  point_is_proven_ |= readings.with_point && !readings.with_comma;
  comma_is_proven_ |= readings.with_comma && !readings.with_point;
}

double DecimalMark::parse(std::string_view cell) const {
  NBLA_REQUIRE(!cell.empty(), "the cell is empty");
  const Readings readings(cell);
  NBLA_REQUIRE(readings.is_number(), "'{}' is not a number", cell.substr(0, 80));
  if (!readings.with_point) return *readings.with_comma;
  const double value = *readings.with_point, other = readings.with_comma.value_or(value);
  if (point_is_proven_ != comma_is_proven_) return point_is_proven_ ? value : other;
  // Semicolons are what spreadsheets put between cells where 1.234 means 1234.
  NBLA_REQUIRE(
      (!has_commas_ && separator_ != ';') || value == other || std::isnan(value),
      "'{}' could mean {} or {}, and the other cells do not settle it; save the file with commas between "
      "cells, decimal points and no thousands separators",
      cell, value, other);
  return value;
}

}  // namespace nbla::utils
