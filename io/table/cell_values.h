#pragma once

// Parses the text of one cell. Nothing here depends on the process's locale.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace spool::detail::io {

struct Number {
  double value = 0;
  /// Set if it is written as an integer that int64 holds.
  std::optional<int64_t> integer = {};
  /// It is written as an integer, which may be too large for int64.
  bool is_whole = false;

  friend bool operator==(const Number& a, const Number& b) {
    return a.integer && b.integer ? a.integer == b.integer : a.value == b.value;
  }
};

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// `decimal` is '.' or ','. The other one, a space or an apostrophe may group the thousands.
std::optional<Number> parse_number(std::string_view text, char decimal);
/// With a decimal point if that works, and else with a decimal comma.
std::optional<Number> parse_any_number(std::string_view text);
/// True or false in any case.
std::optional<bool> parse_boolean(std::string_view text);

/// A marker that means missing in any column, such as NA.
bool is_default_marker(std::string_view text);
/// One that means missing among numbers, such as "?" or "None". The default markers do too.
bool is_marker_among_numbers(std::string_view text);

/// A number with a currency sign, a per cent sign, brackets or a minus sign after it.
bool is_decorated_number(std::string_view text);
/// The "kg" of "2.5 kg", or else "".
std::string_view unit_of(std::string_view text);

/// Whether a spreadsheet or `read_csv` would take the text for something else, so that `write_csv`
/// puts an apostrophe before it. Leading apostrophes are ignored, which makes that reversible.
bool needs_protection(std::string_view text);

}  // namespace spool::detail::io
