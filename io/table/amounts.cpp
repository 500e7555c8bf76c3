#include <spool/io/table/amounts.h>
#include <spool/io/text.h>

#include <utility>

namespace spool::detail::io {
namespace {

// One that starts another comes after it.
constexpr std::string_view currencies[] = {
    "$",   "€",   "£",   "¥",   "￥",  "₹",   "₩",   "₽", "₺",   "₪",   "₫",   "฿",
    "₴",   "₦",   "₱",   "円",  "元",  "R$",  "US$", "A$",  "AU$", "C$",  "CA$", "NZ$",
    "HK$", "S$",  "MX$", "kr.", "kr",  "zł",  "Kč",  "Fr.", "Rs.", "USD", "EUR", "GBP",
    "JPY", "CHF", "CAD", "AUD", "NZD", "CNY", "HKD", "SGD", "INR", "KRW", "SEK", "NOK",
    "DKK", "PLN", "CZK", "HUF", "RON", "RUB", "TRY", "BRL", "MXN", "ZAR"};

void skip_spaces(std::string_view& text) {
  while (remove_prefix(text, " ") || remove_prefix(text, "\u00A0") ||
         remove_prefix(text, "\u202F")) {
  }
}

bool take_minus(std::string_view& text) {
  return remove_prefix(text, "-") || remove_prefix(text, "\u2212") || remove_prefix(text, "\u2013");
}

bool take_unit(std::string_view& text, Amount& amount) {
  if (amount.unit_kind != UnitKind::none) return false;
  if (remove_prefix(text, "%") || remove_prefix(text, "\uFF05")) {
    amount.unit_kind = UnitKind::per_cent;
    amount.unit = "%";
    amount.exponent = -2;
    return true;
  }
  for (const std::string_view currency : currencies) {
    std::string_view rest = text;
    if (!remove_prefix(rest, currency)) continue;
    if (!rest.empty() && is_ascii_letter(rest[0])) return false;
    text = rest;
    amount.unit_kind = UnitKind::currency;
    amount.unit = currency;
    return true;
  }
  return false;
}

bool read_prefix(std::string_view text, Amount& amount) {
  // "CAD101" is a code.
  if (!text.empty() && is_ascii_letter(text.back())) return false;
  for (; !text.empty(); skip_spaces(text)) {
    if (take_unit(text, amount)) continue;
    if (amount.sign != Sign::none) return false;
    amount.sign = take_minus(text)           ? Sign::minus
                  : remove_prefix(text, "+") ? Sign::plus
                  : remove_prefix(text, "(") ? Sign::brackets
                                             : Sign::none;
    if (amount.sign == Sign::none) return false;
  }
  return true;
}

/// The "M" of "$56.7M". Without a currency it could be any unit.
void take_magnitude(std::string_view& text, Amount& amount) {
  if (amount.unit_kind != UnitKind::currency) return;
  constexpr std::pair<std::string_view, int> magnitudes[] = {
      {"k", 3}, {"K", 3}, {"M", 6}, {"bn", 9}, {"B", 9}};
  for (const auto& [letters, exponent] : magnitudes) {
    if (!remove_prefix(text, letters)) continue;
    amount.exponent = exponent;
    return;
  }
}

bool is_flag(std::string_view text, bool follows_space) {
  if (text.size() > 4) return false;
  if (consists_of(text, "*") || text == "\u2020") return true;
  const bool is_bracketed = (text.starts_with('[') && text.ends_with(']')) ||
                            (text.starts_with('(') && text.ends_with(')'));
  if (is_bracketed) text = text.substr(1, text.size() - 2);
  // The letters of Eurostat, which other offices share.
  return (is_bracketed || follows_space) && !text.empty() && text.size() <= 3 &&
         consists_of(text, "bcdefnprsuz");
}

bool read_suffix(std::string_view text, Amount& amount) {
  // "12,-" is a whole amount.
  for (const std::string_view no_cents : {",-", ".-", ",\u2013", ".\u2013"}) {
    if (remove_prefix(text, no_cents)) break;
  }
  take_magnitude(text, amount);
  bool is_open = amount.sign == Sign::brackets;
  while (!text.empty()) {
    const std::size_t size = text.size();
    skip_spaces(text);
    if (text.empty() || take_unit(text, amount)) continue;
    if (is_open && remove_prefix(text, ")")) {
      is_open = false;
    } else if (amount.sign == Sign::none && take_minus(text)) {
      amount.sign = Sign::trailing_minus;
    } else if (is_flag(text, text.size() < size)) {
      amount.flag = std::exchange(text, {});
    } else if (amount.unit_kind == UnitKind::none && amount.sign != Sign::trailing_minus) {
      amount.unit_kind = UnitKind::other;
      amount.unit = std::exchange(text, {});
    } else {
      return false;
    }
  }
  return !is_open;
}

/// Infinity, or the "$ -" that a spreadsheet's accounting format shows for zero.
std::optional<Amount> split_without_digits(std::string_view text) {
  Amount amount;
  if (take_minus(text)) {
    amount.sign = Sign::minus;
  } else if (remove_prefix(text, "+")) {
    amount.sign = Sign::plus;
  }
  if (equals_ignoring_case(text, "inf") || equals_ignoring_case(text, "infinity")) {
    amount.digits = text;
    return amount;
  }
  skip_spaces(text);
  if (!take_unit(text, amount) || amount.unit_kind != UnitKind::currency) return {};
  const bool has_dash = amount.sign == Sign::minus ? text.empty() : trim(text) == "-";
  if (!has_dash) return {};
  return Amount{"0", Sign::none, UnitKind::currency, amount.unit};
}

}  // namespace

std::optional<Amount> split_amount(std::string_view text) {
  text = trim(text);
  std::size_t begin = std::find_if(text.begin(), text.end(), is_digit) - text.begin();
  if (begin == text.size()) return split_without_digits(text);
  std::size_t end = text.rend() - std::find_if(text.rbegin(), text.rend(), is_digit);
  const auto is_mark = [&](std::size_t at) { return text[at] == '.' || text[at] == ','; };
  if (begin > 0 && is_mark(begin - 1) && (begin == 1 || !is_ascii_letter(text[begin - 2]))) --begin;
  if (end + 1 == text.size() && is_mark(end)) ++end;

  Amount amount{text.substr(begin, end - begin)};
  if (begin > 0 && !read_prefix(text.substr(0, begin), amount)) return {};
  if (end == text.size())
    return amount.sign == Sign::brackets ? std::nullopt : std::optional(amount);
  return read_suffix(text.substr(end), amount) ? std::optional(amount) : std::nullopt;
}

}  // namespace spool::detail::io
