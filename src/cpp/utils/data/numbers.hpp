// Numbers as spreadsheets write them: with a decimal point or comma, and with digits in groups.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace nbla::utils {

// Digits and nothing else, below 2^32.
std::optional<int64_t> whole_number(std::string_view text);

// A cell's value under each decimal mark that makes it a number.
struct Readings {
  explicit Readings(std::string_view cell);
  bool is_number() const { return with_point || with_comma; }

  std::optional<double> with_point, with_comma;
};

// Finds the mark that a file uses, judged by the cells that can be read in one way only.
class DecimalMark {
 public:
  explicit DecimalMark(char separator) : separator_(separator) {}

  void observe(std::string_view cell);
  // Once all cells have been observed.
  double parse(std::string_view cell) const;

 private:
  char separator_;
  bool point_is_proven_ = false, comma_is_proven_ = false, has_commas_ = false;
};

}  // namespace nbla::utils
