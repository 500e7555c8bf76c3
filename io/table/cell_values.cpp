#include <fast_float/fast_float.h>
#include <spool/io/table/cell_values.h>
#include <spool/io/text.h>

#include <charconv>
#include <cmath>

namespace spool::detail::io {
namespace {

/// A number's digits, without its marks.
struct Digits {
  /// It wraps if there are more than 19.
  uint64_t value = 0;
  int64_t count = 0;

  /// Moves the digits at the start of `text` here, and returns how many they were.
  int64_t take(std::string_view& text) {
    std::size_t taken = 0;
    for (; taken < text.size() && is_digit(text[taken]); ++taken) {
      value = 10 * value + (text[taken] - '0');
    }
    text.remove_prefix(taken);
    count += static_cast<int64_t>(taken);
    return static_cast<int64_t>(taken);
  }
};

/// Takes the groups that follow the first. False if they are not thousands.
bool take_groups(std::string_view& text, char decimal, Digits& digits) {
  if (text.empty() || text[0] == decimal) return true;
  static constexpr std::string_view separators[] = {",",      ".",      " ",      "'",
                                                    "\u00A0", "\u202F", "\u2009", "\u2019"};
  for (const std::string_view separator : separators) {
    if (!remove_prefix(text, separator)) continue;
    do {
      const int64_t size = digits.take(text);
      const bool is_lakh = size == 2 && separator == "," && text.starts_with(',');
      if (size != 3 && !is_lakh) return false;
    } while (remove_prefix(text, separator));
    break;
  }
  return true;
}

/// For a number too long to be exact in a double: `mantissa`'s digits, times 10^`exponent`.
std::optional<Number> parse_long(std::string_view mantissa, bool is_negative, int64_t exponent,
                                 bool is_whole) {
  std::string plain = is_negative ? "-" : "";
  std::copy_if(mantissa.begin(), mantissa.end(), std::back_inserter(plain), is_digit);
  Number number{.is_whole = is_whole};
  int64_t integer = 0;
  if (is_whole &&
      std::from_chars(plain.data(), plain.data() + plain.size(), integer).ec == std::errc()) {
    number.integer = integer;
  }
  plain.append("e").append(std::to_string(exponent));
  fast_float::from_chars(plain.data(), plain.data() + plain.size(), number.value);
  return std::isinf(number.value) ? std::nullopt : std::optional(number);
}

bool matches_any_case(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::any_of(choices.begin(), choices.end(),
                     [&](std::string_view choice) { return equals_ignoring_case(text, choice); });
}

}  // namespace

std::optional<Number> parse_digits(std::string_view text, char decimal, bool is_negative,
                                   int exponent) {
  if (text.empty()) return {};
  if (is_ascii_letter(text[0])) {
    if (!matches_any_case(text, {"inf", "infinity"})) return {};
    return Number{is_negative ? -INFINITY : INFINITY};
  }
  const char* const begin = text.data();
  Digits digits;
  const int64_t first = digits.take(text);
  if (first > 0 && first <= 3 && *begin != '0' && !take_groups(text, decimal, digits)) return {};
  const bool is_whole = text.empty() && exponent == 0;
  int64_t power = exponent;
  if (remove_prefix(text, {&decimal, 1})) power -= digits.take(text);
  if (digits.count == 0) return {};
  const std::string_view mantissa(begin, text.data());
  if (remove_prefix(text, "e") || remove_prefix(text, "E")) {
    const bool is_small = remove_prefix(text, "-");
    if (!is_small) remove_prefix(text, "+");
    Digits written;
    if (written.take(text) == 0 || written.count > 18) return {};
    power += (is_small ? -1 : 1) * static_cast<int64_t>(written.value);
  }
  if (!text.empty()) return {};

  static constexpr double powers[] = {1,   1e1, 1e2, 1e3,  1e4,  1e5, 1e6,
                                      1e7, 1e8, 1e9, 1e10, 1e11, 1e12};
  if (digits.count > 15 || std::abs(power) >= std::ssize(powers)) {
    return parse_long(mantissa, is_negative, power, is_whole);
  }
  // Both operands are exact doubles, so the result is correctly rounded.
  const auto integer = static_cast<int64_t>(digits.value);
  const auto real = static_cast<double>(integer);
  const double magnitude = power < 0 ? real / powers[-power] : real * powers[power];
  Number number{is_negative ? -magnitude : magnitude, {}, is_whole};
  if (is_whole) number.integer = is_negative ? -integer : integer;
  return number;
}

std::optional<Number> parse_number(std::string_view text, char decimal) {
  text = trim(text);
  const bool is_negative = remove_prefix(text, "-") || remove_prefix(text, "\u2212");
  if (!is_negative) remove_prefix(text, "+");
  return parse_digits(text, decimal, is_negative, 0);
}

std::optional<Number> parse_any_number(std::string_view text) {
  const std::optional<Number> number = parse_number(text, '.');
  return number ? number : parse_number(text, ',');
}

std::optional<bool> parse_boolean(std::string_view text) {
  text = trim(text);
  if (equals_ignoring_case(text, "true")) return true;
  if (equals_ignoring_case(text, "false")) return false;
  return {};
}

bool is_default_marker(std::string_view text) {
  // Not in every case: Na is sodium, and Nan a name.
  return is_among(trim(text),
                  {"", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A", "<NA>"});
}

bool is_marker_among_numbers(std::string_view text) {
  return matches_any_case(
      trim(text), {"", "na", "n/a", "nan", "null", "#n/a", "<na>", "?", "-", "none", "-nan"});
}

bool is_missing_mark(std::string_view text) {
  text = trim(text);
  if (text.empty()) return false;
  if (is_digit(text[0])) return is_among(text, {"0000-00-00", "0000-00-00 00:00:00"});
  // A spreadsheet's errors are translated, but keep their punctuation.
  if (text.size() > 3 && text[0] == '#' && (text.back() == '!' || text.back() == '?')) {
    return std::none_of(text.begin(), text.end(),
                        [](char c) { return c == ' ' || (c >= 'a' && c <= 'z'); });
  }
  // Eurostat says why a value is missing, as in ": c".
  if (text[0] == ':') return text.size() <= 5 && consists_of(text.substr(1), " bcdefnprsuz");
  return consists_of(text, ".") || consists_of(text, "*") || consists_of(text, "-") ||
         is_among(text, {"\u2026", "\u2013", "\u2014", "\\N", "NaT", "#NV", "#N/D", "#N/B", "[x]",
                         "[c]", "[z]", "(D)", "(X)", "(NA)", "(S)"}) ||
         matches_any_case(text, {"n.a.", "n.a", "n.d.", "n/d", "k.a."});
}

Markers::Markers(const std::vector<std::string>& given, bool with_defaults)
    : has_defaults(with_defaults) {
  for (const std::string& text : given) {
    texts.emplace_back(trim(text));
    if (const auto number = parse_any_number(text)) numbers.push_back(*number);
  }
}

bool Markers::is_listed(std::string_view text) const {
  return !texts.empty() && std::find(texts.begin(), texts.end(), trim(text)) != texts.end();
}

bool Markers::among_words(std::string_view text) const {
  return (has_defaults ? is_default_marker(text) : trim(text).empty()) || is_listed(text);
}

bool Markers::among_numbers(std::string_view text) const {
  return among_words(text) || (has_defaults && is_marker_among_numbers(text));
}

bool Markers::among_values(std::string_view text) const {
  return among_numbers(text) || (has_defaults && is_missing_mark(text));
}

bool Markers::matches(const Number& number) const {
  return std::find(numbers.begin(), numbers.end(), number) != numbers.end();
}

}  // namespace spool::detail::io
