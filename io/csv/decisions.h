#pragma once

// Decides from a column's evidence whether it holds numbers or dates, and how they are written.

#include <spool/io/csv/cells.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace spool::detail::io {

/// Why a column stays text although each of its cells could be read.
struct Objection {
  std::string_view cell;
  /// The message's end, after the cell. Empty where the column is plainly text.
  std::string reason = {};
  /// The column is meant as values, so using it as text must be asked for.
  bool is_error = false;
};

/// Decides each column's decimal mark, from the options, the column, and then the rest of the file.
class DecimalMarks {
 public:
  DecimalMarks(std::span<const CsvColumn> columns, char delimiter);

  enum class Certainty : uint8_t {
    certain,
    /// Nothing speaks for the other mark.
    assumed,
    /// It deserves a warning.
    doubtful,
    /// The file speaks for both.
    open
  };
  struct Choice {
    char mark;
    Certainty certainty = Certainty::certain;
    /// One that might have been meant the other way.
    std::string_view cell = {};
    /// See `ColumnSource::bare_decimal`.
    std::optional<char> bare_mark = {};
  };
  Choice of(const CsvColumn& column) const;

 private:
  Choice of_ambiguous(const Evidence& evidence) const;

  char delimiter_;
  bool has_points_ = false;
  bool has_commas_ = false;
  bool has_bare_points_ = false;
  bool has_bare_commas_ = false;
};

std::optional<Objection> objection_to_numbers(const CsvColumn& column,
                                              DecimalMarks::Choice decimal);
std::optional<Objection> objection_to_dates(const CsvColumn& column);
/// Empty if the column's dates do not depend on it, or do not show it.
std::optional<bool> has_day_first(const CsvColumn& column);

}  // namespace spool::detail::io
