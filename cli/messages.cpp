#include "cli/messages.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/wording.h"

namespace spool::cli {
namespace {

std::string cell_text(const Column& column, int64_t row) {
  if (column.type() == ColumnType::real && !column.is_missing(row)) {
    const double x = column.number(row);
    const bool is_large = std::abs(x) >= 1e6 && std::abs(x) < 1e15;
    return is_large ? fmt::format("{:.0f}", x) : fmt::format("{:.6g}", x);
  }
  std::string text = printable(column.text(row));
  std::ranges::replace(text, '\n', ' ');
  return text;
}

std::size_t characters_in(const std::string& utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (const unsigned char byte : text) {
    const bool is_control = (byte < ' ' && byte != '\n') || byte == 0x7F;
    result += is_control ? fmt::format("\\x{:02x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return result;
}

void print_notes(std::FILE* stream, const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) {
    fmt::print(stream, "note: {}\n", printable(with_flags(warning)));
  }
}

std::string aligned(const Table& table) {
  std::vector<std::string> lines(table.num_rows() + 1);
  for (const Column& column : table.columns()) {
    std::vector<std::string> cells = {column.name()};
    for (int64_t row = 0; row < column.size(); ++row) cells.push_back(cell_text(column, row));
    const std::size_t width = characters_in(std::ranges::max(cells, {}, characters_in));
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string padding(width - characters_in(cells[i]), ' ');
      lines[i] += "  " + (column.is_numeric() ? padding + cells[i] : cells[i] + padding);
    }
  }
  std::string text;
  for (const std::string& line : lines)
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  return text;
}

std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

}  // namespace spool::cli
