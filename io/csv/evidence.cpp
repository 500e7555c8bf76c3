#include <spool/io/csv/evidence.h>
#include <spool/io/csv/scanner.h>
#include <spool/io/table/dates.h>

#include <cmath>

namespace spool::detail::io {
namespace {

/// `digits` are a number, so all groups but the first have three.
bool is_address(std::string_view digits) {
  if (digits.size() < 13 || digits.size() > 15 || !consists_of(digits, "0123456789.")) return false;
  for (int group = 0; group < 3; ++group) {
    if (digits[digits.size() - 4] != '.' || digits.substr(digits.size() - 3) > "255") return false;
    digits.remove_suffix(4);
  }
  return digits.size() < 3 || digits <= "255";
}

}  // namespace

std::string_view Evidence::first(Trait trait) const {
  for (const auto& [noted, cell] : cells_) {
    if (noted == trait) return cell;
  }
  return {};
}

void Evidence::add(Trait trait, std::string_view cell) {
  seen_ |= uint64_t{1} << static_cast<int>(trait);
  cells_.emplace_back(trait, cell);
}

void Evidence::note_unit(std::string_view unit, UnitKind kind, std::string_view cell) {
  if (has(Trait::unit)) {
    if (unit != unit_) note(Trait::second_unit, cell);
    return;
  }
  add(Trait::unit, cell);
  unit_ = unit;
  unit_kind_ = kind;
}

void Evidence::merge(const Evidence& later) {
  if (later.has(Trait::unit)) note_unit(later.unit_, later.unit_kind_, later.first(Trait::unit));
  for (const auto& [trait, cell] : later.cells_) note(trait, cell);
  first_numbers_.add(later.first_numbers_);
  short_years_.add(later.short_years_);
}

void Evidence::note_digits(const Amount& amount, const Number& number, char decimal,
                           std::string_view cell) {
  const std::string_view digits = amount.digits;
  const auto is_mark = [](char c) { return c == '.' || c == ','; };
  if (std::none_of(digits.begin(), digits.end(), is_mark)) {
    note(digits.size() <= 3 ? Trait::below_thousand : Trait::ungrouped, cell);
  } else if (!has(trait_of_mark(decimal))) {
    note(amount.value(other_mark(decimal)) ? Trait::either_mark : trait_of_mark(decimal), cell);
  }
  if (!has(Trait::not_address) && !is_address(digits)) add(Trait::not_address, cell);
  if (!number.is_whole) return note(Trait::fraction, cell);
  if (!number.integer) note(Trait::too_large, cell);
  if (std::abs(number.value) >= 0x1p53) note(Trait::long_integer, cell);
  if (amount.unit_kind != UnitKind::none) return;
  if (amount.sign == Sign::none && digits.size() > 1 && digits[0] == '0') {
    note(Trait::leading_zero, cell);
  }
  if (amount.sign == Sign::plus && number.value >= 1e7) note(Trait::phone, cell);
}

std::optional<Number> Evidence::read_amount(std::string_view cell, char decimal, bool is_expected,
                                            const Markers& markers) {
  const std::optional<Amount> amount = split_amount(inside_of(cell));
  if (!amount || (amount->unit_kind == UnitKind::other && !is_expected)) return {};
  const std::optional<Number> number = amount->value(decimal);
  if (!number) return {};
  note_digits(*amount, *number, decimal, cell);
  // A number that stands for a missing value is written without the column's unit.
  if (markers.matches(*number)) return number;

  if (amount->unit_kind != UnitKind::none) {
    note_unit(amount->unit, amount->unit_kind, cell);
  } else if (number->value != 0) {
    note(Trait::no_unit, cell);
  }
  note(amount->sign == Sign::brackets ? Trait::brackets : Trait::no_brackets, cell);
  if (amount->sign == Sign::minus) note(Trait::minus, cell);
  if (amount->sign == Sign::trailing_minus) note(Trait::trailing_minus, cell);
  note(amount->flag.empty() ? Trait::no_flag : Trait::flag, cell);
  if (!amount->flag.empty() && !consists_of(amount->flag, "bep")) note(Trait::flag_like_unit, cell);
  return number;
}

std::optional<int64_t> Evidence::read_date(std::string_view cell, bool dayfirst, bool is_expected) {
  const std::optional<SpelledDate> date = parse_date(inside_of(cell), is_expected);
  if (!date) return {};
  std::optional<int64_t> instant = date->instant(dayfirst);
  if (!instant && !(instant = date->instant(!dayfirst))) return {};

  if (date->has_open_order && date->day != date->month) {
    note(date->month > 12 ? Trait::day_first
         : date->day > 12 ? Trait::month_first
                          : Trait::either_order,
         cell);
  }
  if (date->has_short_year) note(Trait::short_year, cell);
  if (date->has_short_year && date->has_open_order) {
    first_numbers_.add({date->month, date->month});
    short_years_.add({date->year % 100, date->year % 100});
  }
  if (date->has_time) note(Trait::time, cell);
  note(date->has_zone ? Trait::zone : Trait::no_zone, cell);
  if (date->has_nanoseconds) note(Trait::nanoseconds, cell);
  if (!date->could_be_version) note(Trait::not_version, cell);
  if (!date->could_be_season) note(Trait::not_season, cell);
  return instant;
}

bool Evidence::read_missing(std::string_view cell, const Markers& markers) {
  if (markers.among_numbers(inside_of(cell))) return true;
  if (!markers.among_values(inside_of(cell))) return false;
  note(Trait::missing_mark, cell);
  return true;
}

}  // namespace spool::detail::io
