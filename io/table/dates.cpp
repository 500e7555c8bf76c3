// The calendar is std::chrono's. Only parsing by a format needs date.h, until libstdc++ has it.

#include <date/date.h>
#include <spool/io/table/cell_values.h>
#include <spool/io/table/dates.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <chrono>
#include <sstream>

namespace spool::detail::io {

namespace chrono = std::chrono;

std::optional<int64_t> SpelledDate::instant(bool dayfirst) const {
  const bool swaps = has_open_order && dayfirst;
  const chrono::year_month_day date{chrono::year(year), chrono::month(swaps ? day : month),
                                    chrono::day(swaps ? month : day)};
  if (!date.ok()) return {};
  const auto start_of = [](chrono::sys_days days) {
    return days.time_since_epoch().count() * microseconds_per_day;
  };
  // Other years have no spelling that could be read back.
  constexpr chrono::sys_days first = chrono::year(1) / 1 / 1;
  constexpr chrono::sys_days past_last = chrono::year(10'000) / 1 / 1;
  const int64_t result = start_of(date) + time;
  if (result < start_of(first) || result >= start_of(past_last)) return {};
  return result;
}

std::optional<SpelledDate> parse_date_as(std::string_view text, const std::string& format) {
  text = trim(text);
  // Python's "%S.%f" is date.h's "%S", and its "%z" takes a colon.
  std::string pattern = format;
  if (const std::size_t at = pattern.find(".%f"); at != std::string::npos) pattern.erase(at, 3);
  const std::size_t zone = pattern.find("%z");
  if (zone != std::string::npos && text.size() > 3 && text[text.size() - 3] == ':') {
    pattern.insert(pattern.begin() + static_cast<std::ptrdiff_t>(zone) + 1, 'E');
  }
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  date::fields<chrono::microseconds> fields;
  fields.has_tod = true;
  constexpr chrono::minutes no_offset = chrono::minutes::min();
  chrono::minutes offset = no_offset;
  date::from_stream(stream, pattern.c_str(), fields, static_cast<std::string*>(nullptr), &offset);
  if (stream.fail() || stream.rdbuf()->in_avail() > 0 || !fields.ymd.year().ok()) return {};
  // Without this, "%Y%m%d" would find a date in 202411.
  if (consists_of(text, "0123456789") && pattern == "%Y%m%d" && text.size() != 8) return {};

  const auto has = [&](std::string_view letters) {
    for (std::size_t at = 0; at + 1 < pattern.size(); ++at) {
      if (pattern[at] == '%' && letters.find(pattern[++at]) != std::string_view::npos) return true;
    }
    return false;
  };
  if (!fields.tod.in_conventional_range()) return {};
  SpelledDate spelled{.year = static_cast<int>(fields.ymd.year()),
                      .time = fields.tod.to_duration().count(),
                      .has_time = has("HIMSTRrXc"),
                      .has_zone = offset != no_offset};
  if (has("mbBhjFDxcUWV")) spelled.month = static_cast<int>(unsigned{fields.ymd.month()});
  if (has("dejFDxcUWV")) spelled.day = static_cast<int>(unsigned{fields.ymd.day()});
  if (spelled.has_zone) spelled.time -= offset.count() * microseconds_per_minute;
  return spelled.is_valid() ? std::optional(spelled) : std::nullopt;
}

CivilTime::CivilTime(int64_t instant) {
  const chrono::sys_time<chrono::microseconds> point{chrono::microseconds(instant)};
  const chrono::sys_days days = chrono::floor<chrono::days>(point);
  const chrono::year_month_day date(days);
  year = static_cast<int>(date.year());
  month = static_cast<int>(unsigned{date.month()});
  day = static_cast<int>(unsigned{date.day()});
  dayofyear = static_cast<int>((days - chrono::sys_days(date.year() / 1 / 1)).count()) + 1;
  weekday = static_cast<int>(chrono::weekday(days).iso_encoding()) - 1;
  time = (point - days).count();
}

std::string instant_to_text(int64_t instant, bool has_time, bool is_utc) {
  const CivilTime civil(instant);
  std::string text = fmt::format("{:04}-{:02}-{:02}", civil.year, civil.month, civil.day);
  if (!has_time) return text;
  const int64_t seconds = civil.time / microseconds_per_second;
  text += fmt::format(" {:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
  if (const int64_t fraction = civil.time % microseconds_per_second; fraction != 0) {
    text += fmt::format(".{:06}", fraction);
  }
  return is_utc ? text + "+00:00" : text;
}

}  // namespace spool::detail::io
