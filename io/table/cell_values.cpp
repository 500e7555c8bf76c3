#include <fast_float/fast_float.h>
#include <spool/io/table/cell_values.h>
#include <spool/io/text.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace spool::detail::io {
namespace {

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits =
      text.substr(0, std::find_if_not(text.begin(), text.end(), is_digit) - text.begin());
  text.remove_prefix(digits.size());
  return digits;
}

/// Appends the digits of the groups that follow the first. False if they are not thousands.
bool take_groups(std::string_view& text, char decimal, std::string& plain) {
  const std::string_view separators[] = {decimal == '.' ? "," : ".", " ", "'", "\u00A0", "\u202F"};
  for (const std::string_view separator : separators) {
    if (!text.starts_with(separator)) continue;
    while (remove_prefix(text, separator)) {
      const std::string_view group = take_digits(text);
      const bool is_lakh = group.size() == 2 && separator == "," && text.starts_with(',');
      if (group.size() != 3 && !is_lakh) return false;
      plain += group;
    }
    break;
  }
  return true;
}

constexpr std::string_view decorations[] = {"$", "€", "£", "¥", "₹", "₩", "₽", "%"};

}  // namespace

std::optional<Number> parse_number(std::string_view text, char decimal) {
  text = trim(text);
  std::string plain;  // as C would write it
  if (remove_prefix(text, "-") || remove_prefix(text, "\u2212")) {
    plain = "-";
  } else {
    remove_prefix(text, "+");
  }
  if (equals_ignoring_case(text, "inf") || equals_ignoring_case(text, "infinity")) {
    return Number{plain.empty() ? INFINITY : -INFINITY};
  }
  const std::string_view first = take_digits(text);
  plain += first;
  if (!first.empty() && first.size() <= 3 && first[0] != '0' &&
      !take_groups(text, decimal, plain)) {
    return {};
  }
  Number number{.is_whole = text.empty()};
  if (remove_prefix(text, {&decimal, 1})) plain.append(".").append(take_digits(text));
  if (!text.empty() && text[0] != 'e' && text[0] != 'E') return {};
  plain += text;

  const char* const end = plain.data() + plain.size();
  const auto parsed = fast_float::from_chars(plain.data(), end, number.value);
  if (parsed.ec == std::errc::invalid_argument || parsed.ptr != end || std::isinf(number.value)) {
    return {};
  }
  int64_t integer = 0;
  if (number.is_whole && std::from_chars(plain.data(), end, integer).ec == std::errc()) {
    number.integer = integer;
  }
  return number;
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
  constexpr std::string_view markers[] = {"",    "NA",   "N/A",  "n/a",  "NaN",
                                          "nan", "null", "NULL", "#N/A", "<NA>"};
  return std::find(std::begin(markers), std::end(markers), trim(text)) != std::end(markers);
}

bool is_marker_among_numbers(std::string_view text) {
  constexpr std::string_view markers[] = {"",     "na", "n/a", "nan",  "null", "#n/a",
                                          "<na>", "?",  "-",   "none", "-nan"};
  text = trim(text);
  return std::any_of(std::begin(markers), std::end(markers),
                     [&](std::string_view marker) { return equals_ignoring_case(text, marker); });
}

bool is_decorated_number(std::string_view text) {
  if (text.size() > 40 || std::none_of(text.begin(), text.end(), is_digit)) return false;
  text = trim(text);
  std::string bare(text);
  if (bare.ends_with('-')) bare.pop_back();
  if (bare.starts_with('(') && bare.ends_with(')')) bare = bare.substr(1, bare.size() - 2);
  for (const std::string_view sign : decorations) {
    const std::size_t position = bare.find(sign);
    if (position == std::string::npos) continue;
    bare.erase(position, sign.size());
    bare.resize(trim(bare).empty() ? 0 : bare.find_last_not_of(' ') + 1);
    if (!unit_of(bare).empty()) return true;  // $56.7M
  }
  return bare != text && parse_any_number(bare);
}

std::string_view unit_of(std::string_view text) {
  const std::size_t end = text.find_last_of("0123456789") + 1;
  const std::string_view unit = trim(text.substr(end));
  return end > 0 && !unit.empty() && parse_any_number(text.substr(0, end)) ? unit : "";
}

bool needs_protection(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of('\''), text.size()));
  if (text.empty()) return false;
  if (text.find_first_of("\t\r\n") == 0) return true;
  text = trim(text);
  if (text.find_first_of("=+-@") == 0 || equals_ignoring_case(text.substr(0, 4), "sep="))
    return true;
  if (is_marker_among_numbers(text) || parse_boolean(text) || parse_any_number(text)) return true;
  // A spreadsheet makes dates of "1-2" and "3/4". An ISO date loses nothing by that.
  const bool is_iso_date = text.size() >= 10 && text[4] == '-' && text[7] == '-';
  return is_decorated_number(text) ||
         (is_digit(text[0]) && text.find_first_not_of("0123456789-/.:, ") == std::string::npos &&
          !is_iso_date);
}

}  // namespace spool::detail::io
