#pragma once

// What the cells of a column show about how to read it, gathered in one pass.

#include <spool/io/table/amounts.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace spool::detail::io {

enum class Trait : uint8_t {
  // A number only with a decimal point, only with a decimal comma, or with either, as 1.234 is.
  point,
  comma,
  either_mark,
  // An integer without marks, of up to three digits or of more.
  below_thousand,
  ungrouped,
  fraction,
  leading_zero,
  too_large,
  /// An integer of 2^53 or more, which a double may alter.
  long_integer,
  // Such as +49 170 123, and such as 192.168.100.200.
  phone,
  not_address,
  unit,
  second_unit,
  /// Zero needs none.
  no_unit,
  minus,
  brackets,
  no_brackets,
  trailing_minus,
  flag,
  /// Such as the "s" of "5 s".
  flag_like_unit,
  no_flag,
  missing_mark,
  // A date only with its day first, only with its month first, or with either.
  day_first,
  month_first,
  either_order,
  time,
  zone,
  no_zone,
  nanoseconds,
  short_year,
  not_version,
  not_season
};

inline Trait trait_of_mark(char decimal) { return decimal == '.' ? Trait::point : Trait::comma; }

/// The first cell with each trait. Cells keep their quotes, and point into the file's text.
class Evidence {
 public:
  bool has(Trait trait) const { return (seen_ >> static_cast<int>(trait) & 1) != 0; }
  /// Empty if no cell has the trait.
  std::string_view first(Trait trait) const;
  void note(Trait trait, std::string_view cell) {
    if (!has(trait)) add(trait, cell);
  }
  /// `later` is about cells further down.
  void merge(const Evidence& later);

  // Each of these notes the traits of a cell that it can read. With `is_expected`, which means that
  // an option named the type, they also take "2 kg" and 20240131.
  std::optional<Number> read_amount(std::string_view cell, char decimal, bool is_expected,
                                    const Markers& markers);
  /// A date that has only the other order is read in that one.
  std::optional<int64_t> read_date(std::string_view cell, bool dayfirst, bool is_expected);
  bool read_missing(std::string_view cell, const Markers& markers);

  /// Whether a number has more than a sign and digits, or a mark stands in for one.
  bool has_decorations() const {
    return has(Trait::unit) || has(Trait::flag) || has(Trait::brackets) ||
           has(Trait::trailing_minus) || has(Trait::missing_mark);
  }
  /// Of the first cell that has one.
  std::string_view unit() const { return unit_; }
  UnitKind unit_kind() const { return unit_kind_; }
  /// Whether dates such as 24/01/15 lie closer together if their first number is the year.
  bool suggests_year_first() const {
    return short_years_.most <= 31 && first_numbers_.size() < short_years_.size();
  }

 private:
  struct Range {
    int least = 100;
    int most = 0;

    void add(Range other) { *this = {std::min(least, other.least), std::max(most, other.most)}; }
    int size() const { return most - least; }
  };

  void add(Trait trait, std::string_view cell);
  void note_unit(std::string_view unit, UnitKind kind, std::string_view cell);
  void note_digits(const Amount& amount, const Number& number, char decimal, std::string_view cell);

  uint64_t seen_ = 0;
  std::vector<std::pair<Trait, std::string_view>> cells_;
  std::string_view unit_;
  UnitKind unit_kind_ = UnitKind::none;
  Range first_numbers_;
  Range short_years_;
};

}  // namespace spool::detail::io
