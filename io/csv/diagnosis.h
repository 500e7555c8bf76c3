#pragma once

// Finds what is suspicious about a column of text.

#include <spool/io/csv/decisions.h>

namespace spool::detail::io {

/// Such as `houses.csv: line 3: column "price" has "free"`.
std::string about_cell(const CsvText& text, const CsvColumn& column, std::string_view cell);

/// Says why a column that looks like numbers or dates is text, or names a category that is spelled
/// in two ways. `text` is what its words became.
std::optional<Objection> diagnose_text(const CsvColumn& column, const ColumnData& text,
                                       bool has_quoted_text);

}  // namespace spool::detail::io
