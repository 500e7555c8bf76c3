#include <fmt/format.h>
#include <spool/io/table/table.h>
#include <spool/io/text.h>

#include <algorithm>
#include <cmath>
#include <ostream>

namespace spool {
namespace {

constexpr std::size_t longest_cell = 52;
constexpr int64_t max_printed_columns = 20;
/// Stands for the rows or columns that are left out.
constexpr int64_t gap = -1;

std::vector<int64_t> positions_shown(int64_t count, int64_t max_count) {
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < count; ++i) {
    if (count > max_count && i == (max_count + 1) / 2) {
      positions.push_back(gap);
      i = count - max_count / 2 - 1;
    } else {
      positions.push_back(i);
    }
  }
  return positions;
}

/// The width in terminal cells. fmt knows which characters are double-width when it pads.
std::size_t width_of(const std::string& text) {
  const std::size_t room = 2 * text.size() + 1;
  return room - (fmt::format("{:{}}", text, room).size() - text.size());
}

std::string cell_text(const Column& column, int64_t row) {
  if (column.is_missing(row)) return "NA";
  if (column.type() != ColumnType::real) {
    return detail::io::one_line(column.text(row), longest_cell);
  }
  const double x = column.number(row);
  return std::abs(x) >= 1e7 && std::abs(x) < 1e15 ? fmt::format("{:.0f}", x)
                                                  : fmt::format("{:.7g}", x);
}

}  // namespace

std::string to_string(const Table& table, int64_t max_rows) {
  const std::vector<int64_t> rows =
      positions_shown(table.num_rows(), std::max<int64_t>(max_rows, 0));
  const std::vector<Column> columns = table.columns();
  std::vector<std::string> lines(rows.size() + 1);
  for (const int64_t position : positions_shown(table.num_columns(), max_printed_columns)) {
    std::vector<std::string> cells(lines.size(), "...");
    if (position != gap) {
      cells[0] = detail::io::one_line(columns[position].name(), longest_cell);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (rows[i] != gap) cells[i + 1] = cell_text(columns[position], rows[i]);
      }
    }
    std::size_t width = 0;
    for (const std::string& cell : cells) width = std::max(width, width_of(cell));
    const bool to_the_right = position != gap && columns[position].is_numeric();
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const std::string padding(width - width_of(cells[i]), ' ');
      lines[i] += (to_the_right ? padding + cells[i] : cells[i] + padding) + "  ";
    }
  }
  std::string text;
  for (const std::string& line : lines) {
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text + fmt::format("[{} rows x {} columns]", table.num_rows(), table.num_columns());
}

std::ostream& operator<<(std::ostream& stream, const Table& table) {
  return stream << to_string(table);
}

std::ostream& operator<<(std::ostream& stream, const Column& column) {
  return stream << Table({column});
}

}  // namespace spool
