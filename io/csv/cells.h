#pragma once

// Reading the body of a table, in parallel.
//
// A column is read in one of two ways. Plain numbers go straight into their array. Anything else
// is read as words, which are dictionary-encoded: each distinct text gets a code, so that types,
// markers and number formats are inferred once for each distinct cell (types.h). A column
// that starts as plain numbers and turns out not to be is read again as words.

#include <spool/io/csv/layout.h>
#include <spool/io/csv/scanner.h>
#include <spool/io/table/cell_values.h>
#include <spool/io/table/column_data.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail::io {

/// The texts that mean a missing value in one column. An empty cell always does.
struct Markers {
  bool has_defaults = true;
  std::vector<std::string> texts = {};
  /// The texts that are numbers.
  std::vector<Number> numbers = {};

  bool among_words(std::string_view text) const;
  bool among_numbers(std::string_view text) const;
  bool matches(const Number& number) const;
};

/// A distinct cell text, with its quotes: its first occurrence and its count.
struct Word {
  std::string_view cell;
  int64_t count = 0;
};

/// What a column's numbers show about the decimal mark: each is the first cell of its kind, if any.
struct DecimalEvidence {
  std::string_view point = {};
  std::string_view comma = {};
  /// Such as 1.234, which is a number either way.
  std::string_view ambiguous = {};
};

struct CsvColumn {
  std::string name;
  /// Its position in a row.
  std::size_t field = 0;
  const Markers* markers = nullptr;
  std::optional<ColumnType> wanted = {};
  /// The decimal mark to read plain numbers with. Unset, the column is read as words.
  std::optional<char> decimal = {};

  /// Numbers, or the codes of `words`. Null until it is read, and if it is not plain numbers.
  ColumnPtr data = {};
  /// In the order of the file. A spelling may be repeated, once for each thread.
  std::vector<Word> words = {};
  DecimalEvidence evidence = {};
  /// The first integer with a leading zero, if any.
  std::string_view leading_zero = {};
};

class CsvBody {
 public:
  CsvBody(const CsvText& text, const CsvLayout& layout);

  /// Reads the columns that have no data. It refuses ragged rows and bad quotes.
  void read(std::span<CsvColumn> columns);
  /// After `read`, the start of the last row, or null.
  const char* last_row() const { return last_row_; }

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
  const char* last_row_ = nullptr;
};

}  // namespace spool::detail::io
