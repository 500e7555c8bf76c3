#pragma once

// Single rows and what their cells look like, for the guesses about a file's layout.

#include <spool/io/csv/scanner.h>

#include <span>
#include <string_view>
#include <vector>

namespace spool::detail::io {

inline constexpr std::size_t sampled_rows = 100;
inline constexpr std::size_t max_title_rows = 30;

struct Row {
  const char* begin = nullptr;
  /// The start of the next line.
  const char* end = nullptr;
  /// Without the empty ones at the end.
  std::vector<std::string_view> cells = {};
  /// With them.
  std::size_t width = 0;
  std::size_t filled = 0;
  bool follows_blank = false;
  /// The cell whose quotes are wrong, if any. The row then ends with its line.
  const char* bad_quote = nullptr;

  std::string_view at(std::size_t column) const {
    return column < cells.size() ? inside_of(cells[column]) : "";
  }
  std::string_view first_line() const { return {begin, line_end(begin)}; }
  /// The first cell that is not empty, or else the line.
  std::string_view label() const;
  /// Whether a space follows a delimiter, as in prose.
  bool is_padded() const;
};
using Rows = std::span<const Row>;

Row read_row(const CsvScanner& scanner, const char* at);
/// The first rows that are not blank, up to `max_rows`.
std::vector<Row> read_rows(const CsvScanner& scanner, const char* at,
                           std::size_t max_rows = sampled_rows);
/// The same without the lines that may be comments, unless there are no others.
std::vector<Row> read_uncommented_rows(const CsvScanner& scanner, const char* at,
                                       std::optional<char> comment);
/// Whether the line starts with '#' and then a space, another '#' or its end.
bool has_spaced_hash(const char* line);

struct CommonWidth {
  /// The commonest width above 1, and how many rows have it.
  std::size_t width = 1;
  std::size_t rows = 0;
};
CommonWidth commonest_width(Rows rows);
/// Lines that only end in a delimiter are split alike by it, but into a single cell.
bool has_several_columns(Rows rows);

/// A boolean counts as a number.
enum class CellKind : uint8_t { missing, number, per_cent, date, word };
CellKind kind_of(std::string_view text);
inline bool is_value(CellKind kind) { return kind != CellKind::missing && kind != CellKind::word; }
inline bool is_value(std::string_view text) { return is_value(kind_of(text)); }

/// What most of a column's first cells are; `word` unless they are values.
CellKind kind_of_column(Rows rows, std::size_t column);
std::vector<CellKind> kinds_of_columns(Rows rows, std::size_t count);
/// Whether the row has a value in a column of values.
bool has_value_in_place(const Row& row, std::span<const CellKind> kinds);

/// Such as "Total", "Summe:" or "Grand total (all)".
bool is_bare_total_label(std::string_view text);
/// Also such as "Total sales", which may be a name, as "Total Recall" is.
bool is_total_label(std::string_view text);
/// Such as "Source: ..." or a copyright sign.
bool starts_like_note(std::string_view text);
std::size_t count_words(std::string_view text);

}  // namespace spool::detail::io
