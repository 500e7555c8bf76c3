#pragma once

// Reading the body of a table, in parallel.
//
// Numbers, amounts and dates go straight into their array. Anything else is read as words, which
// are dictionary-encoded: each distinct text gets a code, so that its type is inferred once for
// each distinct cell (types.h). The first rows choose the way, and a column that turns out not to
// suit it is read again as words.

#include <spool/io/csv/evidence.h>
#include <spool/io/csv/layout/layout.h>
#include <spool/io/csv/scanner.h>
#include <spool/io/table/column_data.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail::io {

/// A distinct cell text, with its quotes: its first occurrence and its count.
struct Word {
  std::string_view cell;
  int64_t count = 0;
};

enum class Reading : uint8_t { words, verbatim_words, plain_numbers, amounts, dates };

struct CsvColumn {
  std::string name;
  /// Its position in a row.
  std::size_t field = 0;
  /// What the options say.
  CellFormat given = {};
  std::optional<ColumnType> wanted = {};

  Reading reading = Reading::words;
  /// What numbers and dates are read with, until the whole column has shown what is right.
  char decimal = '.';
  bool dayfirst = false;

  /// Values, or the codes of `words`. Null until it is read, and if `reading` did not suit it.
  ColumnPtr data = {};
  /// In the order of the file. A spelling may be repeated, once for each thread.
  std::vector<Word> words = {};
  Evidence evidence = {};

  bool is_words() const { return reading == Reading::words || reading == Reading::verbatim_words; }
};

class CsvBody {
 public:
  CsvBody(const CsvText& text, const CsvLayout& layout);

  /// Reads the columns that have no data. It refuses ragged rows and bad quotes.
  void read(std::span<CsvColumn> columns);

  /// Whole rows, for one thread.
  struct Chunk {
    const char* begin;
    const char* end;
    /// Its first row in the columns' arrays, where it has space for `capacity` rows.
    int64_t first_row = 0;
    int64_t capacity = 0;
  };

 private:
  const CsvText& text_;
  const CsvLayout& layout_;
  CsvScanner scanner_;
  std::vector<Chunk> chunks_;
};

}  // namespace spool::detail::io
