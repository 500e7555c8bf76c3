#pragma once

// Finding cells and rows in a CsvText. A quote opens a cell only at its start, after any spaces.

#include <spool/io/table/cell_values.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <array>
#include <cstring>
#include <string>
#include <string_view>

namespace spool::detail::io {

inline bool is_line_end(char c) { return c == '\n' || c == '\r'; }

/// From a line end, the start of the next line. CR LF counts as one.
inline const char* past_line_end(const char* at) {
  return at + (at[0] == '\r' && at[1] == '\n' ? 2 : 1);
}

inline const char* line_end(const char* at) {
  while (!is_line_end(*at)) ++at;
  return at;
}

inline const char* next_line(const char* at) { return past_line_end(line_end(at)); }

inline bool can_delimit(char c) {
  return c != '\0' && (c & 0x80) == 0 && c != '"' && !is_line_end(c);
}

/// Whether a number or a date may hold the character.
inline bool occurs_in_values(char c) {
  return is_digit(c) || is_ascii_letter(c) || std::strchr("+-.:", c) != nullptr;
}

inline void check_delimiter(const char* op, char delimiter) {
  if (can_delimit(delimiter)) return;
  fail("{}: {} cannot be the `delimiter`; choose an ASCII character that is no quote or line end",
       op, shown({&delimiter, 1}));
}

class CsvScanner {
 public:
  CsvScanner(char delimiter, const char* end) : delimiter_(delimiter), end_(end) {
    kinds_[' '] = kinds_['\t'] = space;
    kinds_['\n'] = kinds_['\r'] = kinds_[static_cast<unsigned char>(delimiter)] = stop;
  }

  char delimiter() const { return delimiter_; }
  const char* end() const { return end_; }
  bool is_space(char c) const { return kinds_[static_cast<unsigned char>(c)] == space; }
  /// A delimiter or a line end.
  bool is_stop(char c) const { return kinds_[static_cast<unsigned char>(c)] == stop; }

  const char* skip_spaces(const char* at) const {
    while (is_space(*at)) ++at;
    return at;
  }

  /// Just after the quote that closes the one at `open`, or null.
  const char* past_closing_quote(const char* open) const {
    for (const char* at = open + 1;; at += 2) {
      at = static_cast<const char*>(std::memchr(at, '"', end_ - at));
      if (at == nullptr) return nullptr;
      if (at[1] != '"') return at + 1;
    }
  }

  /// `target`, or the end of the quoted cell that it is in. `at` must be outside quotes, and
  /// `first` is the start of a line at or before it.
  const char* outside_quotes(const char* first, const char* at, const char* target) const {
    while (at < target) {
      const auto* const quote = static_cast<const char*>(std::memchr(at, '"', target - at));
      if (quote == nullptr) return target;
      const char* before = quote;
      while (before > first && is_space(before[-1])) --before;
      at = before == first || is_stop(before[-1]) ? past_closing_quote(quote) : quote + 1;
      if (at == nullptr) return end_;
    }
    return at;
  }

  /// The start of the first row after `target`, given that a row starts at `at`.
  const char* row_after(const char* at, const char* target) const {
    const char* const first = at;
    for (at = outside_quotes(first, at, target); at < end_;) {
      const char* const cut = next_line(at);
      at = outside_quotes(first, at, cut);
      if (at == cut) return cut;
    }
    return end_;
  }

  /// Sets `cell` to the one at `at`, with its quotes and without the spaces around it, and returns
  /// the stop after it. Returns null if its quote is not closed just before a stop.
  const char* scan_cell(const char* at, std::string_view& cell) const {
    const char* const begin = at = skip_spaces(at);
    if (*at == '"') {
      at = past_closing_quote(at);
      if (at == nullptr) return nullptr;
      cell = {begin, at};
      at = skip_spaces(at);
      return is_stop(*at) ? at : nullptr;
    }
    while (!is_stop(*at)) ++at;
    const char* end = at;
    while (end > begin && is_space(end[-1])) --end;
    cell = {begin, end};
    return at;
  }

  /// If the rest of the line holds only spaces, delimiters and empty quotes, its end; else null.
  const char* end_of_blank_cells(const char* at) const {
    for (;; ++at) {
      at = skip_spaces(at);
      if (at[0] == '"' && at[1] == '"') at = skip_spaces(at + 2);
      if (*at != delimiter_) return is_line_end(*at) ? at : nullptr;
    }
  }

 private:
  enum Kind : unsigned char { plain, space, stop };

  std::array<Kind, 256> kinds_{};
  char delimiter_;
  const char* end_;
};

/// A cell without its outer quotes, which is enough for a number or a marker.
inline std::string_view inside_of(std::string_view cell) {
  return cell.starts_with('"') ? cell.substr(1, cell.size() - 2) : trim(cell);
}

/// A cell's text, without its outer quotes and with doubled quotes unescaped.
inline std::string content_of(std::string_view cell) {
  const std::string_view inside = inside_of(cell);
  if (!cell.starts_with('"')) return std::string(inside);
  std::string content;
  for (std::size_t i = 0; i < inside.size(); i += inside[i] == '"' ? 2 : 1) content += inside[i];
  return content;
}

}  // namespace spool::detail::io
