#include <fast_float/fast_float.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/csv/cells.h>
#include <spool/io/csv/dictionary.h>
#include <spool/runtime/runtime.h>
#include <spool/tensor/errors/origin.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <bit>
#include <exception>

namespace spool::detail::io {
namespace {

using Chunk = CsvBody::Chunk;

constexpr int64_t min_chunk_bytes = 1 << 18;

/// One field of one chunk, while it is read.
struct Part {
  /// Empty if the field is skipped, or if a cell did not suit the reading.
  std::optional<Reading> reading;
  char decimal = '.';
  bool holds_reals = false;
  void* values = nullptr;
  const CsvColumn* column = nullptr;
  Evidence evidence;
  Dictionary dictionary;
  TypedCells typed;

  void put_integer(int64_t row, int64_t value) {
    if (!holds_reals) {
      static_cast<int64_t*>(values)[row] = value;
    } else {
      static_cast<double*>(values)[row] = as_real(value);
    }
  }
  void put_real(int64_t row, double value) {
    if (!holds_reals) [[unlikely]]
      convert_to_reals(row);
    static_cast<double*>(values)[row] = value;
  }
  void convert_to_reals(int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      const double real = as_real(static_cast<int64_t*>(values)[row]);
      std::memcpy(static_cast<char*>(values) + row * sizeof real, &real, sizeof real);
    }
    holds_reals = true;
  }

  static constexpr int64_t missing = INT64_MIN;
  static double as_real(int64_t value) {
    return value == missing ? NAN : static_cast<double>(value);
  }
};

/// As many decimal digits as always fit a uint64.
constexpr int64_t max_digits = 19;
constexpr auto powers_of_ten = [] {
  std::array<uint64_t, max_digits + 1> powers{1};
  for (std::size_t i = 1; i < powers.size(); ++i) powers[i] = 10 * powers[i - 1];
  return powers;
}();

/// Appends the digits at `at` to `value`, which may wrap, and returns their end. It takes eight
/// bytes at a time, since a loop over digits would mispredict its end in most cells.
[[gnu::always_inline]] inline const char* read_digits(const char* at, uint64_t& value) {
  constexpr uint64_t each_byte = 0x0101010101010101;
  for (int count = 8; count == 8; at += count) {
    uint64_t lanes = 0;
    std::memcpy(&lanes, at, sizeof lanes);
    lanes ^= '0' * each_byte;
    const uint64_t above_nine = (lanes | (lanes + (0x80 - 10) * each_byte)) & 0x80 * each_byte;
    count = std::countr_zero(above_nine) / 8;
    if (count == 0) break;
    // Neighbouring lanes join into numbers of two digits, then of four, then of eight.
    lanes <<= 64 - 8 * count;
    lanes = (lanes * 10 + (lanes >> 8)) & 0x00FF00FF00FF00FF;
    lanes = (lanes * 100 + (lanes >> 16)) & 0x0000FFFF0000FFFF;
    value = value * powers_of_ten[count] + ((lanes * 10'000 + (lanes >> 32)) & 0xFFFFFFFF);
  }
  return at;
}

/// Reads a number such as -12 or 3.5e2 that fills its cell, and returns the delimiter or line end
/// after it. Returns null for anything else.
[[gnu::always_inline]] inline const char* read_plain_number(const CsvScanner& scanner,
                                                            const char* at, Part& part,
                                                            int64_t row) {
  bool is_quoted = false;
  if (*at <= '"') [[unlikely]] {
    at = scanner.skip_spaces(at);
    is_quoted = *at == '"';
    at += is_quoted;
  }
  const char* const begin = at;
  const bool is_negative = *at == '-';
  const char* const digits = at + is_negative;
  uint64_t magnitude = 0;
  const char* const mark = at = read_digits(digits, magnitude);
  // A comma is the delimiter, if it can be, unless it is in quotes.
  const bool has_mark = *at == part.decimal && (is_quoted || !scanner.is_stop(*at));
  if (has_mark) at = read_digits(mark + 1, magnitude);
  const int64_t digit_count = at - digits - has_mark;
  const bool has_exponent = *at == 'e' || *at == 'E';
  const bool is_real = has_mark || has_exponent;
  if (digit_count == 0) return nullptr;

  double real = 0;
  if (!is_real) {
    if (digit_count > max_digits || magnitude > INT64_MAX) return nullptr;
  } else if (!has_exponent && digit_count <= 15) {
    // Both sides are exact doubles, so the quotient is correctly rounded.
    constexpr double signs[] = {1, -1};
    real = signs[is_negative] * static_cast<double>(static_cast<int64_t>(magnitude)) /
           static_cast<double>(static_cast<int64_t>(powers_of_ten[at - mark - 1]));
  } else {
    const fast_float::parse_options format(fast_float::chars_format::general, part.decimal);
    const auto parsed = fast_float::from_chars_advanced(begin, scanner.end(), real, format);
    if (parsed.ec != std::errc() || std::isinf(real)) return nullptr;
    at = parsed.ptr;
  }
  const std::string_view cell(begin, at);
  if (is_quoted && *at++ != '"') return nullptr;
  if (!scanner.is_stop(*at) && !scanner.is_stop(*(at = scanner.skip_spaces(at)))) return nullptr;

  if (!is_real) {
    if (*digits == '0' && mark - digits > 1 && !is_negative) [[unlikely]] {
      part.evidence.note(Trait::leading_zero, cell);
    }
    if (magnitude >> 53 != 0) [[unlikely]] {
      part.evidence.note(Trait::long_integer, cell);
    }
    const auto value = static_cast<int64_t>(magnitude);
    part.put_integer(row, is_negative ? -value : value);
    return at;
  }
  if (has_mark && !part.evidence.has(trait_of_mark(part.decimal))) [[unlikely]] {
    const bool has_other_reading = parse_number(cell, other_mark(part.decimal)).has_value();
    part.evidence.note(has_other_reading ? Trait::either_mark : trait_of_mark(part.decimal), cell);
  }
  part.put_real(row, real);
  return at;
}

/// Reads a cell of a column of amounts or of dates. False if it is neither that nor missing.
[[gnu::noinline]] bool read_spelled_value(std::string_view cell, Part& part, int64_t row) {
  const CsvColumn& column = *part.column;
  const Markers& markers = column.given.markers();
  const std::string_view text = inside_of(cell);
  const auto put_missing = [&](std::string_view typed) {
    part.put_integer(row, Part::missing);
    part.typed.push_back(typed);
    return true;
  };
  if (markers.is_listed(text)) return put_missing("");
  if (part.reading == Reading::dates) {
    if (const auto instant =
            part.evidence.read_date(cell, column.dayfirst, column.wanted.has_value())) {
      part.put_integer(row, *instant);
      part.typed.push_back(text);
      return true;
    }
  } else if (const auto number = part.evidence.read_amount(cell, part.decimal,
                                                           column.wanted.has_value(), markers)) {
    if (markers.matches(*number)) return put_missing("");
    if (number->integer == Part::missing) return false;
    if (number->integer) {
      part.put_integer(row, *number->integer);
    } else {
      part.put_real(row, number->value);
    }
    part.typed.push_back(text);
    return true;
  }
  if (markers.among_words(text)) return put_missing("");
  return part.evidence.read_missing(cell, markers) && put_missing(text);
}

class ChunkReader {
 public:
  ChunkReader(const CsvText& text, const CsvScanner& scanner, std::size_t width)
      : parts(width), text_(text), scanner_(scanner) {}

  std::vector<Part> parts;
  int64_t rows = 0;
  std::exception_ptr error;

  void read(const Chunk& chunk) {
    const char* at = chunk.begin;
    int64_t row = 0;
    while (at < chunk.end) {
      const char* const blank_end = scanner_.end_of_blank_cells(at);
      // In a table of one column, a pair of quotes is how others write a missing value.
      if (blank_end != nullptr && (parts.size() > 1 || *at != '"')) {
        at = past_line_end(blank_end);
      } else {
        at = read_row(at, row++);
        if (row == 1024) reserve_typed_cells(row * (chunk.end - chunk.begin) / (at - chunk.begin));
      }
    }
    rows = row;
  }

 private:
  /// Growing by doubling would touch twice the memory.
  void reserve_typed_cells(int64_t count) {
    for (Part& part : parts) {
      if (part.reading == Reading::amounts || part.reading == Reading::dates)
        part.typed.reserve(count);
    }
  }

  const char* read_row(const char* const start, int64_t row) {
    const char* at = start;
    Part* const last = &parts.back();
    for (Part* part = parts.data();; ++part) {
      at = read_cell(at, *part, row);
      if (part == last) break;
      if (*at++ != scanner_.delimiter()) refuse_ragged(start);
    }
    if (!is_line_end(*at) && (at = scanner_.end_of_blank_cells(at)) == nullptr) {
      refuse_ragged(start);
    }
    return past_line_end(at);
  }

  [[gnu::always_inline]] const char* read_cell(const char* at, Part& part, int64_t row) {
    const bool wants_number = part.reading == Reading::plain_numbers;
    if (wants_number) {
      if (const char* stop = read_plain_number(scanner_, at, part, row)) return stop;
    }
    std::string_view cell;
    const char* const stop = scanner_.scan_cell(at, cell);
    if (stop == nullptr) refuse_quote(text_, at);
    if (wants_number) {
      if (cell.empty() || part.column->given.markers().among_numbers(inside_of(cell))) {
        part.put_integer(row, Part::missing);
      } else {
        part.reading.reset();
      }
    } else if (part.reading == Reading::words || part.reading == Reading::verbatim_words) {
      if (part.reading == Reading::verbatim_words && !cell.starts_with('"')) {
        cell = text_.without_comment({at, stop});
      }
      static_cast<int32_t*>(part.values)[row] = part.dictionary.code_of(cell);
    } else if (part.reading && !read_spelled_value(cell, part, row)) {
      part.reading.reset();
    }
    return stop;
  }

  [[noreturn, gnu::cold]] void refuse_ragged(const char* start) const {
    std::size_t count = 1;
    std::string_view cell;
    for (const char* at = start;; ++count) {
      const char* const stop = scanner_.scan_cell(at, cell);
      if (stop == nullptr) refuse_quote(text_, at);
      if (is_line_end(*stop)) break;
      at = stop + 1;
    }
    const char delimiter = scanner_.delimiter();
    fail(
        "{}: {} has {} cell{} where the table has {}; {}, or set the `delimiter` (now {}), "
        "`skip_rows`, `skip_footer` or `comment` option",
        text_.place(start), text_.shown_line(start), count, count == 1 ? "" : "s", parts.size(),
        count < parts.size() ? "complete or remove the line"
                             : "put quotes around a cell that holds the delimiter",
        shown({&delimiter, 1}));
  }

  const CsvText& text_;
  const CsvScanner scanner_;
};

/// Makes one column of its parts, which have gaps between them in its array.
void join_parts(CsvColumn& column, std::span<ChunkReader> readers, std::span<const Chunk> chunks) {
  const auto any_part = [&](const auto& holds) {
    return std::any_of(readers.begin(), readers.end(), [&](const ChunkReader& reader) {
      return holds(reader.parts[column.field]);
    });
  };
  if (any_part([](const Part& part) { return !part.reading; })) return column.data.reset();
  ColumnData& data = *column.data;
  if (any_part([](const Part& part) { return part.holds_reals; })) data.type = ColumnType::real;
  data.size = 0;
  for (std::size_t i = 0; i < readers.size(); ++i) {
    Part& part = readers[i].parts[column.field];
    const int64_t rows = readers[i].rows;
    if (column.is_words()) {
      const auto known = static_cast<int32_t>(column.words.size());
      if (known > INT32_MAX / 2) throw OutOfMemory("a column has too many distinct values");
      for (int32_t& code : std::span(static_cast<int32_t*>(part.values), rows)) code += known;
      const Dictionary dictionary = std::move(part.dictionary);
      column.words.insert(column.words.end(), dictionary.words.begin(), dictionary.words.end());
    } else {
      if (!part.holds_reals && data.type == ColumnType::real) part.convert_to_reals(rows);
      column.evidence.merge(part.evidence);
      if (data.typed) {
        data.typed->append(std::exchange(part.typed, {}));
      } else if (column.reading != Reading::plain_numbers) {
        data.typed = std::move(part.typed);
      }
    }
    if (data.size != chunks[i].first_row) {
      std::memmove(data.values.as<char>() + data.size * data.value_size(), part.values,
                   rows * data.value_size());
    }
    data.size += rows;
  }
}

}  // namespace

CsvBody::CsvBody(const CsvText& text, const CsvLayout& layout)
    : text_(text), layout_(layout), scanner_(layout.delimiter, layout.end) {
  const int64_t size = layout.end - layout.body;
  const int64_t count = std::clamp<int64_t>(size / min_chunk_bytes, 1, get_num_threads());
  const char* begin = layout.body;
  for (int64_t i = 1; i <= count && begin < layout.end; ++i) {
    const char* const target = layout.body + size / count * i;
    chunks_.push_back({begin, i < count ? scanner_.row_after(begin, target) : layout.end});
    begin = chunks_.back().end;
  }
  cpu::parallel_for(std::ssize(chunks_), 1, [&](int64_t first, int64_t last) {
    for (Chunk& chunk : std::span(chunks_).subspan(first, last - first)) {
      // A row takes a line, and a byte for each column; one extra row may be a ragged one.
      chunk.capacity = std::min(count_line_ends(chunk.begin, chunk.end),
                                (chunk.end - chunk.begin) / std::ssize(layout.names) + 1);
    }
  });
  for (std::size_t i = 1; i < chunks_.size(); ++i) {
    chunks_[i].first_row = chunks_[i - 1].first_row + chunks_[i - 1].capacity;
  }
}

void CsvBody::read(std::span<CsvColumn> columns) {
  std::vector<CsvColumn*> unread;
  for (CsvColumn& column : columns) {
    if (!column.data) unread.push_back(&column);
  }
  if (unread.empty()) return;

  const int64_t capacity = chunks_.empty() ? 0 : chunks_.back().first_row + chunks_.back().capacity;
  std::vector<ChunkReader> readers(chunks_.size(), {text_, scanner_, layout_.names.size()});
  for (CsvColumn* column : unread) {
    column->data = std::make_shared<ColumnData>(
        column->is_words() ? ColumnType::text : ColumnType::integer, capacity);
    for (std::size_t i = 0; i < chunks_.size(); ++i) {
      Part& part = readers[i].parts[column->field];
      part.reading = column->reading;
      part.decimal = column->decimal;
      part.column = column;
      part.values =
          column->data->values.as<char>() + chunks_[i].first_row * column->data->value_size();
    }
  }
  cpu::parallel_for(std::ssize(chunks_), 1, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      try {
        readers[i].read(chunks_[i]);
      } catch (...) {
        readers[i].error = std::current_exception();
      }
    }
  });
  for (const ChunkReader& reader : readers) {
    // The first in the file, whichever thread failed first.
    if (reader.error) detail::rethrow_here(reader.error);
  }
  cpu::parallel_for(std::ssize(unread), cpu::grain_for(capacity), [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) join_parts(*unread[i], readers, chunks_);
  });
}

}  // namespace spool::detail::io
