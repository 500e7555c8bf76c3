#pragma once

// Passing a file's cells through unchanged. A Table cannot hold a header as it was typed,
// since its names must be distinct and not empty.

#include <spool/io/csv/csv.h>

#include <iosfwd>
#include <string>
#include <vector>

namespace spool {

struct VerbatimCsv {
  Table table;
  /// A cell for each column, and then for any empty columns that the reader left out at the end.
  /// It is empty if the file has no header.
  std::vector<std::string> header;
};

/// As `read_csv` with `verbatim`. It refuses `options.columns`.
VerbatimCsv read_verbatim_csv(const std::string& path, const CsvOptions& options = {});
VerbatimCsv read_verbatim_csv(std::istream& stream, const CsvOptions& options = {});

/// As `write_csv` without `protect_text`. Without a header, it writes the table's names.
void write_verbatim_csv(const std::string& path, const VerbatimCsv& csv, char delimiter = ',');
void write_verbatim_csv(std::ostream& stream, const VerbatimCsv& csv, char delimiter = ',');

}  // namespace spool
