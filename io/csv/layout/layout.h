#pragma once

#include <spool/io/csv/text.h>

#include <string>
#include <string_view>
#include <vector>

namespace spool::detail::io {

inline constexpr std::size_t max_columns = 1'000'000;

/// Where a table is in its text, as the options and the rows at its ends show it.
struct CsvLayout {
  char delimiter = ',';
  /// Distinct, and one for each cell that a row must have.
  std::vector<std::string> names;
  /// Where the header's line starts, or null without one. It may lack a cell above `row_names`.
  const char* header = nullptr;
  bool has_row_names = false;
  /// Below the titles and the header. Only empty rows and units lie between it and `body`.
  const char* below_header = nullptr;
  /// The start of the line after the header, and of the line after the last row.
  const char* body = nullptr;
  const char* end = nullptr;
  bool has_quoted_text = false;
  /// The cells of the first rows of the body. They select fast paths, and never change a result.
  std::vector<std::vector<std::string_view>> sample;
  std::vector<std::string> warnings;
};

/// It blanks the comments in `text`, and turns runs of spaces between columns into tabs.
CsvLayout find_layout(CsvText& text, const CsvOptions& options);

/// The error for a cell at `at` that CsvScanner could not scan.
[[noreturn]] void refuse_quote(const CsvText& text, const char* at);

}  // namespace spool::detail::io
