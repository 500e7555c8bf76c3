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
  /// Unset: a comma, semicolon, tab or bar.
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
};

/// Reads delimited text, gzipped or not.
Table read_csv(const std::string& path, const CsvOptions& options = {});
Table read_csv(std::istream& stream, const CsvOptions& options = {});

struct WriteCsvOptions {
  char delimiter = ',';
  /// Puts an apostrophe before text that would be taken for a formula, a number or a missing
  /// value. `read_csv` removes it.
  bool protect_text = true;
};

/// Writes UTF-8 with a header. The path holds the whole old file or the whole new one.
void write_csv(const std::string& path, const Table& table, const WriteCsvOptions& options = {});
void write_csv(std::ostream& stream, const Table& table, const WriteCsvOptions& options = {});

}  // namespace spool
