#pragma once

// Infers a column's type from all its cells, and converts them.

#include <spool/io/csv/cells.h>

#include <string>
#include <vector>

namespace spool::detail::io {

/// Fills in the evidence of a column that was read as words, if they are all numbers.
void gather_evidence(CsvColumn& column);

/// Decides each column's decimal mark, from the options, the column, and then the rest of the file.
class DecimalMarks {
 public:
  DecimalMarks(std::span<const CsvColumn> columns, char delimiter, std::optional<char> given);

  struct Choice {
    char mark;
    /// A cell that might have been meant the other way, if any.
    std::string_view ambiguous_cell = {};
  };
  Choice of(const CsvColumn& column) const;

 private:
  char delimiter_;
  std::optional<char> given_;
  bool has_points_ = false;
  bool has_commas_ = false;
};

/// The column with its final type. It refuses a value that a wanted type cannot hold.
ColumnPtr convert_column(CsvColumn& column, const CsvText& text, DecimalMarks::Choice decimal,
                         std::vector<std::string>& warnings);

}  // namespace spool::detail::io
