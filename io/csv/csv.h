#pragma once

#include <spool/io/table/table.h>

#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace spool {

/// Options that are left unset are inferred from the file.
struct CsvOptions {
  /// Unset: a comma, semicolon, tab or bar, or runs of spaces and tabs.
  std::optional<char> delimiter = {};
  /// '.' or ','. The other one may then group thousands.
  std::optional<char> decimal = {};
  /// Further markers of a missing value. One that is a number matches however it is spelled.
  std::vector<std::string> na_values = {};
  /// A name that iconv knows, such as "latin1", "cp1252" or "utf-16". Empty means UTF-8.
  std::string encoding = {};
  /// Whether the first row holds the names. Without one the columns are "0", "1", ...
  std::optional<bool> header = {};
  /// How many lines come before the table. Unset, title lines are recognised.
  std::optional<int64_t> skip_rows = {};
  /// The columns to read, in this order; all of them if this is empty.
  std::vector<std::string> columns = {};
  /// The types of some columns. A value that does not fit is an error.
  std::map<std::string, ColumnType> types = {};
  /// The type of the columns that `types` does not name.
  std::optional<ColumnType> default_type = {};
  /// The only markers of some columns. An empty cell is missing in any case.
  std::map<std::string, std::vector<std::string>> column_na_values = {};
  /// Whether NA, N/A, NaN, null and the other usual markers mean missing.
  bool keep_default_na = true;
  /// Names for all of the file's columns, in place of the header's or of "0", "1", ...
  std::vector<std::string> names = {};
  /// The most text to hold, which bounds what a gzipped file or a stream can cost.
  int64_t max_bytes = int64_t{4} << 30;
  /// Starts a comment that runs to the line's end; '\0' for none. Unset, '#' lines are recognised.
  std::optional<char> comment = {};
  /// How many lines come after the table. Unset, notes and a row of totals are recognised.
  std::optional<int64_t> skip_footer = {};
  /// Whether 03/04/2024 is in April. Unset, each column's dates must show it.
  std::optional<bool> dayfirst = {};
  /// Such as "%Y%m%d", as for strptime. A column whose values all match it holds dates.
  std::string date_format = {};
  /// Exceptions to `decimal`, by column.
  std::map<std::string, char> column_decimal = {};
  /// Whether runs of spaces and tabs split the columns.
  std::optional<bool> delim_whitespace = {};
  /// Whether each row starts with a name that has no cell in the header, as R writes it.
  std::optional<bool> row_names = {};
  /// Whether the row below the header holds units, and is left out.
  std::optional<bool> units_row = {};
  /// Whether quotes make a cell text. Unset, they do only where `write_csv` says so.
  std::optional<bool> quoted_text = {};
  /// Reads every cell as text, exactly as typed: only an empty one is missing. The rows are the
  /// same as without it, and a Preprocessor reads the values in them as it did in its fit.
  bool verbatim = false;
};

/// Reads delimited text, gzipped or not.
Table read_csv(const std::string& path, const CsvOptions& options = {});
Table read_csv(std::istream& stream, const CsvOptions& options = {});

struct WriteCsvOptions {
  char delimiter = ',';
  /// Keeps text from being taken for something else: a formula gets an apostrophe, which `read_csv`
  /// removes, and text such as "5%" gets quotes that `read_csv` respects.
  bool protect_text = true;
};

/// Writes UTF-8 with a header. The path holds the whole old file or the whole new one.
void write_csv(const std::string& path, const Table& table, const WriteCsvOptions& options = {});
void write_csv(std::ostream& stream, const Table& table, const WriteCsvOptions& options = {});

}  // namespace spool
