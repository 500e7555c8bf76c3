#pragma once

// The steps of `find_layout`, in their order. A guess that leaves out a line, or that could be
// wrong, adds a warning that names the option which overrules it.

#include <spool/io/csv/layout/layout.h>
#include <spool/io/csv/layout/rows.h>

#include <optional>
#include <string>
#include <vector>

namespace spool::detail::io {

using Warnings = std::vector<std::string>;

/// Whichever of tab, semicolon, bar and comma splits the first rows most evenly.
char guess_delimiter(const CsvText& text, const char* start, const char* end,
                     const CsvOptions& options, Warnings& warnings);

/// If runs of spaces and tabs split the lines better than `delimiter`, the lines with one tab
/// between their cells.
std::optional<std::string> split_at_spaces(const CsvText& text, const char* start, const char* end,
                                           char delimiter, const CsvOptions& options,
                                           Warnings& warnings);

void blank_comments(CsvText& text, const CsvScanner& scanner, const char* start,
                    const CsvOptions& options, Warnings& warnings);

/// Whether the first row has no values, and a name above each column of values, of which there
/// must be one.
bool is_certain_header(Rows rows);
/// How many of the rows come before the header.
std::size_t count_title_rows(Rows rows);
/// Whether the first row holds names. It refuses one that could as well be data.
bool has_header(const CsvText& text, Rows rows, Warnings& warnings);
/// Whether the rows below the first have a cell more than it. It refuses where that cell could be
/// half of a number.
bool has_row_names(const CsvText& text, Rows rows, char delimiter);
/// Whether the first row of the body holds units, or is a rule.
bool has_units_row(Rows body);

/// The start of the notes and totals below the table, or else the scanner's end.
const char* find_footer(const CsvText& text, const CsvScanner& scanner, const CsvLayout& layout,
                        Rows body, Warnings& warnings);
/// `body` is the table's first rows, and `tail` its last ones. The result is at least 1.
std::size_t count_rows_above_totals(const CsvText& text, const CsvLayout& layout, Rows body,
                                    Rows tail, std::span<const CellKind> kinds, Warnings& warnings);
/// Warns of sums in the first row, or in a last row without a label.
void report_unmarked_totals(const CsvText& text, const CsvScanner& scanner, Rows body,
                            const Row& last, Warnings& warnings);

}  // namespace spool::detail::io
