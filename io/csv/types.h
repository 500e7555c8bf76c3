#pragma once

// Gives a column its type, and converts its cells.

#include <spool/io/csv/decisions.h>

namespace spool::detail::io {

/// What all the words of a column are, apart from the missing ones.
enum class Content : uint8_t { text, booleans, numbers, dates, formatted_dates };

/// Also fills in the evidence of a column of words. `stray` becomes the first word that is not of
/// the wanted type.
Content examine_words(CsvColumn& column, bool has_quoted_text, std::string_view& stray);

/// Whether a column that was read straight into its array needs no second reading.
bool was_read_rightly(const CsvColumn& column, DecimalMarks::Choice decimal);

struct Conversion {
  const CsvText& text;
  bool has_quoted_text;
  Content content;
  std::string_view stray;
  DecimalMarks::Choice decimal;
};

/// The column with its final type. It refuses a value that a wanted type cannot hold.
ColumnPtr convert_column(CsvColumn& column, const Conversion& conversion);

}  // namespace spool::detail::io
