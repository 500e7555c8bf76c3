#include <spool/io/csv/protection.h>
#include <spool/io/csv/scanner.h>
#include <spool/io/table/amounts.h>

namespace spool::detail::io {
namespace {

std::string_view without_apostrophes(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\''), text.size()));
}

bool starts_like_formula(std::string_view text) {
  return text.find_first_of("\t\r\n") == 0 || trim(text).find_first_of("=+-@") == 0 ||
         equals_ignoring_case(trim(text).substr(0, 4), "sep=");
}

bool has_unit(std::string_view text) {
  const std::size_t end = text.find_last_of("0123456789") + 1;
  return end > 0 && !trim(text.substr(end)).empty() && parse_any_number(text.substr(0, end));
}

bool is_decorated_number(std::string_view text) {
  if (text.size() > 40 || !has_digit(text)) return false;
  std::string bare(text);
  if (bare.ends_with('-')) bare.pop_back();
  if (bare.starts_with('(') && bare.ends_with(')')) bare = bare.substr(1, bare.size() - 2);
  for (const std::string_view sign : {"$", "€", "£", "¥", "₹", "₩", "₽", "%"}) {
    const std::size_t position = bare.find(sign);
    if (position == std::string::npos) continue;
    bare.erase(position, sign.size());
    bare.resize(trim(bare).empty() ? 0 : bare.find_last_not_of(' ') + 1);
    if (has_unit(bare)) return true;
  }
  return bare != text && parse_any_number(bare);
}

}  // namespace

bool is_formula(std::string_view text) {
  text = without_apostrophes(text);
  if (!starts_like_formula(text)) return false;
  if (text.find_first_of("+-") != 0) return true;
  if (consists_of(text, "+-")) return false;
  // A spreadsheet takes -5, +5% and -$5 as numbers, but tries to work out +49 170 123.
  const std::optional<Amount> amount = split_amount(text);
  return !amount || !amount->is_number() || amount->unit_kind == UnitKind::other ||
         !amount->flag.empty() || !consists_of(amount->digits, "0123456789.,eE+-");
}

bool may_be_protected(std::string_view text) {
  text = without_apostrophes(text);
  if (text.empty()) return false;
  if (starts_like_formula(text)) return true;
  text = trim(text);
  if (is_marker_among_numbers(text) || parse_boolean(text) || parse_any_number(text)) return true;
  const bool is_iso_date = text.size() >= 10 && text[4] == '-' && text[7] == '-';
  return is_decorated_number(text) ||
         (is_digit(text[0]) && consists_of(text, "0123456789-/.:, ") && !is_iso_date);
}

bool is_protected(std::string_view cell) {
  return cell.starts_with("\"'") && may_be_protected(content_of(cell));
}

std::string unprotected_content(std::string_view cell, bool has_quoted_text) {
  std::string content = content_of(cell);
  if (cell.starts_with("\"'") &&
      (has_quoted_text ? is_formula(content) : may_be_protected(content))) {
    content.erase(0, 1);
  }
  return content;
}

}  // namespace spool::detail::io
