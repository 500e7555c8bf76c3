#pragma once

#include <spool/io/csv/text.h>

#include <string>
#include <string_view>
#include <vector>

namespace spool::detail::io {

inline constexpr std::size_t max_columns = 1'000'000;

/// Where a table is in its text, as the options and the first rows show it.
struct CsvLayout {
  char delimiter = ',';
  /// Distinct, and one for each cell that a row must have.
  std::vector<std::string> names;
  /// The start of the line after the header.
  const char* body = nullptr;
  /// The cells of the first rows of the body. They select fast paths, and never change a result.
  std::vector<std::vector<std::string_view>> sample;
  std::vector<std::string> warnings;
};

CsvLayout find_layout(const CsvText& text, const CsvOptions& options);

/// The error for a cell at `at` that CsvScanner could not scan.
[[noreturn]] void refuse_quote(const CsvText& text, const char* at);

}  // namespace spool::detail::io
