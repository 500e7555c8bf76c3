#pragma once

// Parses a cell as a bare number, a boolean or a missing value, whatever the process's locale.

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
inline bool is_ascii_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }
inline bool has_digit(std::string_view text) {
  return std::any_of(text.begin(), text.end(), is_digit);
}
inline bool consists_of(std::string_view text, std::string_view characters) {
  return text.find_first_not_of(characters) == std::string_view::npos;
}
inline bool is_among(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), text) != choices.end();
}
inline bool remove_prefix(std::string_view& text, std::string_view prefix) {
  // The first byte usually decides, without a call to memcmp.
  if (text.empty() || text[0] != prefix[0] || !text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}
inline char other_mark(char decimal) { return decimal == '.' ? ',' : '.'; }

/// `decimal` is '.' or ','. The other one, a space or an apostrophe may group the thousands.
std::optional<Number> parse_number(std::string_view text, char decimal);
/// The same for text without a sign or spaces around it. The result is scaled by 10^`exponent`.
std::optional<Number> parse_digits(std::string_view text, char decimal, bool is_negative,
                                   int exponent);
/// With a decimal point if that works, and else with a decimal comma.
std::optional<Number> parse_any_number(std::string_view text);
/// True or false in any case.
std::optional<bool> parse_boolean(std::string_view text);

/// A marker that means missing in any column, such as NA.
bool is_default_marker(std::string_view text);
/// One that means missing among numbers, such as "?" or "None". The default markers do too.
bool is_marker_among_numbers(std::string_view text);
/// What a statistics office or a spreadsheet puts in place of a value, such as ":" or "#DIV/0!".
bool is_missing_mark(std::string_view text);

/// The texts that mean a missing value in one column. An empty cell always does.
struct Markers {
  Markers() = default;
  Markers(const std::vector<std::string>& given, bool with_defaults);

  bool has_defaults = true;
  std::vector<std::string> texts;
  /// The texts that are numbers.
  std::vector<Number> numbers;

  bool is_listed(std::string_view text) const;
  bool among_words(std::string_view text) const;
  bool among_numbers(std::string_view text) const;
  /// Those among numbers, and the missing marks.
  bool among_values(std::string_view text) const;
  bool matches(const Number& number) const;
};

}  // namespace spool::detail::io
