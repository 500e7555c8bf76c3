#pragma once

// Dates and times. An instant is a count of microseconds from 1970, in UTC if a zone was given.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace spool::detail::io {

inline constexpr int64_t microseconds_per_second = 1'000'000;
inline constexpr int64_t microseconds_per_minute = 60 * microseconds_per_second;
inline constexpr int64_t microseconds_per_hour = 60 * microseconds_per_minute;
inline constexpr int64_t microseconds_per_day = 24 * microseconds_per_hour;

/// What a cell says, which may leave the order of the day and the month open.
struct SpelledDate {
  int year = 0;
  int month = 1;
  int day = 1;
  /// Microseconds from the day's start, less the zone's offset.
  int64_t time = 0;
  /// As in 03/04/2024. `month` is then the first number and `day` the second.
  bool has_open_order = false;
  bool has_short_year = false;
  /// As in 10.11.12.
  bool could_be_version = false;
  /// As in 2011-12.
  bool could_be_season = false;
  bool has_day = true;
  bool has_time = false;
  bool has_zone = false;
  /// It has digits that an instant cannot hold.
  bool has_nanoseconds = false;

  /// Empty if the calendar has no such day.
  std::optional<int64_t> instant(bool dayfirst) const;
  bool is_valid() const { return instant(false) || instant(true); }
};

/// Any usual spelling. 20240131 is a number unless a date `is_expected`.
std::optional<SpelledDate> parse_date(std::string_view text, bool is_expected = false);
/// By a format such as "%d/%m/%Y", which must match all of the text.
std::optional<SpelledDate> parse_date_as(std::string_view text, const std::string& format);

struct CivilTime {
  explicit CivilTime(int64_t instant);

  int year;
  /// These three count from 1.
  int month;
  int day;
  int dayofyear;
  /// Monday is 0.
  int weekday;
  /// Microseconds from the day's start.
  int64_t time;
};

/// In ISO 8601, with a space before the time.
std::string instant_to_text(int64_t instant, bool has_time, bool is_utc);

}  // namespace spool::detail::io
