#include "utils/data/table.hpp"

#include <map>
#include <numeric>

#include "core/function_ref.hpp"
#include "utils/files/text.hpp"

namespace nbla::utils {
namespace {

using namespace core;

// How many rows decide the separator and the header.
constexpr size_t sample_rows = 50;

using Rows = std::vector<Row>;
using IsValue = FunctionRef<bool(const std::string&)>;

bool is_number(const std::string& cell) { return Readings(cell).is_number(); }

// Text whose lines end in \n, without invisible padding.
class Sheet {
 public:
  explicit Sheet(std::string_view text) : text_(replaced(replaced(text, "\r\n", "\n"), "\r", "\n")) {
    const size_t zero = text_.find('\0');
    NBLA_REQUIRE(zero == text_.npos, "line {} holds a zero byte, so this is not a text file",
                 std::ranges::count(text_.substr(0, zero), '\n') + 1);
    for (const char* padding : {"\u200b", "\ufeff", "\x1a"}) text_ = replaced(text_, padding, "");
    const std::string first = replaced(text_.substr(0, std::min<size_t>(text_.find('\n'), 10)), "\"", "");
    if (first.size() == 5 && lowered(first).starts_with("sep=")) {
      separators_ = first.substr(4);
      text_.erase(0, text_.find('\n'));
    }
  }

  bool contains(char letter) const { return text_.find(letter) != text_.npos; }

  // The first with the highest score(separator, its first rows).
  template <class Score>
  char best_separator(const Score& score) const {
    return std::ranges::max(separators_, {},
                            [&](char separator) { return score(separator, rows(separator, sample_rows)); });
  }

  // The rows that are not blank, without spaces around cells or empty cells at the end. Only a reading of
  // all rows reports a fault.
  Rows rows(char separator, std::optional<size_t> most = std::nullopt) const {
    Rows rows;
    std::string_view rest = text_;
    for (int64_t line = 1; !rest.empty() && rows.size() != most;) {
      const char* const start = rest.data();
      std::optional<Names> cells = take_row(rest, separator);
      if (!cells && most) break;
      NBLA_REQUIRE(cells, "line {}: a quotation mark is never closed", line);
      while (!cells->empty() && cells->back().empty()) cells->pop_back();
      if (!cells->empty()) rows.push_back({line, std::move(*cells)});
      line += std::count(start, rest.data(), '\n');
    }
    return rows;
  }

 private:
  static std::optional<Names> take_row(std::string_view& rest, char separator) {
    const char ends[] = {separator, '\n', '\0'};
    Names cells;
    for (bool goes_on = true; goes_on;) {
      std::string cell;
      rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
      while (rest.starts_with('"')) {
        const size_t closing = rest.find('"', 1);
        if (closing == rest.npos) return std::nullopt;
        cell += rest.substr(1, closing - 1);
        rest.remove_prefix(closing + 1);
        if (rest.starts_with('"')) cell += '"';
      }
      const std::string_view bare = rest.substr(0, rest.find_first_of(ends));
      cells.emplace_back(stripped(cell.append(bare)));
      goes_on = rest.substr(bare.size()).starts_with(separator);
      rest.remove_prefix(std::min(bare.size() + 1, rest.size()));
    }
    return cells;
  }

  std::string text_;
  std::string separators_ = ",;\t|";
};

// The position of the header, below any rows that are plainly a title.
size_t header_index(const Rows& rows, IsValue is_value) {
  const size_t count = std::min(rows.size(), sample_rows);
  const auto has_values = [&](size_t index) { return std::ranges::any_of(rows[index].cells, is_value); };
  std::map<size_t, int> widths;
  for (size_t index = 0; index < count; ++index) {
    if (has_values(index)) ++widths[rows[index].cells.size()];
  }
  size_t width = 1, header = 0;
  for (int most = 0; const auto& [candidate, times] : widths) {
    if (times < most) continue;
    most = times;
    width = candidate;
  }
  for (size_t index = 1; index < count; ++index) {
    const Row &above = rows[index - 1], &row = rows[index];
    if (std::ranges::all_of(above.cells, is_value) && above.cells.size() >= width) break;
    if (has_values(index) || row.cells.size() < width) continue;
    // Otherwise a first row of data that holds no number would pass for the header.
    const Names& current = rows[header].cells;
    const bool looks_like_title =
        current.size() < row.cells.size() || row.line > above.line + 1 ||
        (current.size() == 1 && (Table::is_comment(current[0]) || current[0].find(' ') != std::string::npos));
    if (!looks_like_title) break;
    header = index;
  }
  return header;
}

// How well a separator explains a file: how many rows it makes right, then how many columns.
std::pair<int64_t, size_t> fit(const Rows& rows, IsValue is_value) {
  if (rows.empty()) return {0, 0};
  const auto first = rows.begin() + header_index(rows, is_value);
  const Names& header = first->cells;
  // Not a lone name, but several that another separator parts.
  if (const std::string& name = header[0];
      header.size() == 1 && (name.find(',') != name.npos || name.find_first_of(";\t|") < name.find(':')))
    return {-1, 1};
  std::vector<size_t> data;
  for (size_t column = 0; column < header.size(); ++column) {
    if (!header[column].empty() && !Table::is_comment(header[column])) data.push_back(column);
  }
  const auto is_right = [&](const Row& row) {
    return !data.empty() && data.back() < row.cells.size() && row.cells.size() <= header.size() &&
           std::ranges::all_of(data, [&](size_t column) { return is_value(row.cells[column]); });
  };
  return {std::count_if(first + 1, rows.end(), is_right), header.size()};
}

}  // namespace

Rows comma_separated(std::string_view text) { return Sheet(text).rows(','); }

Table Table::with_header(std::string_view text, bool (*is_file)(std::string_view)) {
  const auto is_value = [&](const std::string& cell) { return is_file(cell) || is_number(cell); };
  const Sheet sheet(text);
  const char separator = sheet.best_separator([&](char, const Rows& rows) { return fit(rows, is_value); });
  Rows rows = sheet.rows(separator);
  NBLA_REQUIRE(!rows.empty(), "the file is empty");
  const auto body = rows.begin() + header_index(rows, is_value) + 1;
  const Row header = body[-1];
  rows.erase(rows.begin(), body);
  NBLA_REQUIRE(std::ranges::any_of(header.cells,
                                   [&](const std::string& name) { return !name.empty() && !is_value(name); }),
               "line {} holds values, but the first row must name the columns, as in x,y", header.line);
  NBLA_REQUIRE(!rows.empty(), "there are no rows below the header on line {}", header.line);
  return Table(header.cells, std::move(rows), separator, core::format("the header on line {}", header.line));
}

Tensor Table::matrix(std::string_view text) {
  const Sheet sheet(text);
  const char separator = sheet.best_separator([&](char candidate, const Rows& rows) {
    const auto is_right = [](const Row& row) { return std::ranges::all_of(row.cells, is_number); };
    return std::pair(std::ranges::count_if(rows, is_right), sheet.contains(candidate));
  });
  Rows rows = sheet.rows(separator);
  NBLA_REQUIRE(!rows.empty(), "the file is empty");
  std::vector<int> columns(rows[0].cells.size());
  std::iota(columns.begin(), columns.end(), 0);
  const std::string model = core::format("line {}", rows[0].line);
  return Table(Names(columns.size()), std::move(rows), separator, model).numbers(columns);
}

Table::Table(Names header, Rows rows, char separator, const std::string& model)
    : header_(std::move(header)), rows_(std::move(rows)), mark_(separator) {
  size_t needed = header_.size();
  while (needed > 0 && is_comment(header_[needed - 1])) --needed;
  for (auto& [line, cells] : rows_) {
    NBLA_REQUIRE(needed <= cells.size() && cells.size() <= header_.size(),
                 "line {} has {} values, but {} has {}", line, cells.size(), model, header_.size());
    cells.resize(header_.size());
    for (size_t column = 0; column < needed; ++column) {
      if (!is_comment(header_[column])) mark_.observe(cells[column]);
    }
  }
}

std::string Table::place(int64_t row, int column) const {
  const std::string& name = header_[column];
  return core::format("line {}, column {}", rows_[row].line,
                      name.empty() ? to_text(column + 1) : "'" + name + "'");
}

Tensor Table::numbers(const std::vector<int>& columns) const {
  const Tensor values =
      Tensor::empty(Layout::dense({std::ssize(rows_), std::ssize(columns)}), DType::float64);
  double* next = values.data<double>();
  for (int64_t row = 0; row < std::ssize(rows_); ++row) {
    for (const int column : columns) {
      try {
        *next++ = mark_.parse(rows_[row].cells[column]);
      } catch (const Exception& error) {
        const bool is_text = !header_[column].empty() && std::ranges::none_of(rows_, [&](const Row& any) {
          return is_number(any.cells[column]);
        });
        NBLA_FAIL("{}: {}{}", place(row, column), error.what(),
                  is_text ? "; to skip the column, put # before its name" : "");
      }
    }
  }
  return values;
}

}  // namespace nbla::utils
