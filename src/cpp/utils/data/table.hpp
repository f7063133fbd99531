// CSV files as people save them: with any usual separator, under a title or not. The rules are those of
// nbla/formats/table.py, and the tests compare the two.
#pragma once

#include "core/tensor.hpp"
#include "utils/common.hpp"
#include "utils/data/numbers.hpp"

namespace nbla::utils {

struct Row {
  int64_t line;
  Names cells;
};

// The rows that are not blank.
std::vector<Row> comma_separated(std::string_view text);

class Table {
 public:
  // A table under a header, whose cells are numbers, names of files, or in a # column anything.
  static Table with_header(std::string_view text, bool (*is_file)(std::string_view));
  // A table of numbers without a header.
  static core::Tensor matrix(std::string_view text);

  static bool is_comment(std::string_view name) { return name.starts_with('#'); }

  const Names& header() const { return header_; }
  // Each as long as the header.
  const std::vector<Row>& rows() const { return rows_; }
  // How a message refers to a cell.
  std::string place(int64_t row, int column) const;
  // Shape (rows, columns), as float64.
  core::Tensor numbers(const std::vector<int>& columns) const;

 private:
  Table(Names header, std::vector<Row> rows, char separator, const std::string& model);

  Names header_;
  std::vector<Row> rows_;
  DecimalMark mark_;
};

}  // namespace nbla::utils
