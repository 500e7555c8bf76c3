// Recognises a date whose format is not known. Trying formats in turn through a stream would take
// microseconds for each cell, and could not tell that 03/04/2024 has two readings.

#include <spool/io/table/cell_values.h>
#include <spool/io/table/dates.h>
#include <spool/io/text.h>

namespace spool::detail::io {
namespace {

// English, German, French, Spanish, Italian, Portuguese and Dutch.
constexpr std::string_view month_names[][12] = {
    {"january", "february", "march", "april", "may", "june", "july", "august", "september",
     "october", "november", "december"},
    {"januar", "februar", "märz", "april", "mai", "juni", "juli", "august", "september", "oktober",
     "november", "dezember"},
    {"janvier", "février", "mars", "avril", "mai", "juin", "juillet", "août", "septembre",
     "octobre", "novembre", "décembre"},
    {"enero", "febrero", "marzo", "abril", "mayo", "junio", "julio", "agosto", "septiembre",
     "octubre", "noviembre", "diciembre"},
    {"gennaio", "febbraio", "marzo", "aprile", "maggio", "giugno", "luglio", "agosto", "settembre",
     "ottobre", "novembre", "dicembre"},
    {"janeiro", "fevereiro", "março", "abril", "maio", "junho", "julho", "agosto", "setembro",
     "outubro", "novembro", "dezembro"},
    {"januari", "februari", "maart", "april", "mei", "juni", "juli", "augustus", "september",
     "oktober", "november", "december"}};

bool abbreviates(std::string_view word, std::string_view name) {
  return word == name || (word.size() >= 3 && word.size() <= 5 && name.starts_with(word));
}

/// From 1 to 12, or else 0.
int month_named(std::string_view word) {
  if (word.size() < 3 || word.size() > 10) return 0;
  const std::string folded = fold_case(word);
  if (folded == "mrz" || folded == "mrt") return 3;
  if (folded == "jui") return 0;  // juin or juillet
  for (const auto& names : month_names) {
    for (int month = 0; month < 12; ++month) {
      if (abbreviates(folded, names[month])) return month + 1;
    }
  }
  return 0;
}

bool is_weekday(std::string_view word) {
  constexpr std::string_view names[] = {"monday", "tuesday",  "wednesday", "thursday",
                                        "friday", "saturday", "sunday"};
  const std::string folded = fold_case(word);
  return std::any_of(std::begin(names), std::end(names),
                     [&](std::string_view name) { return abbreviates(folded, name); });
}

/// In hours. Abbreviations that several zones share, such as CST and IST, are left out.
std::optional<int> offset_of_zone(std::string_view name) {
  constexpr std::pair<std::string_view, int> zones[] = {
      {"Z", 0},    {"z", 0},    {"UTC", 0},  {"GMT", 0},  {"CET", 1},  {"CEST", 2},
      {"EST", -5}, {"EDT", -4}, {"MST", -7}, {"MDT", -6}, {"PST", -8}, {"PDT", -7}};
  for (const auto& [zone, hours] : zones) {
    if (zone == name) return hours;
  }
  return {};
}

class DateParser {
 public:
  explicit DateParser(std::string_view text) : rest_(text) {}

  std::optional<SpelledDate> parse(bool is_expected) {
    if (!read_date(is_expected)) return {};
    if (!rest_.empty() && !(date_.has_day && !date_.has_time && read_time_after_date())) return {};
    return rest_.empty() ? std::optional(date_) : std::nullopt;
  }

 private:
  struct Field {
    int value = 0;
    int digits = 0;

    bool is_short() const { return digits == 1 || digits == 2; }
  };

  char peek() const { return rest_.empty() ? '\0' : rest_[0]; }
  bool skip(char c) {
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }
  void skip_any(std::string_view characters) {
    while (std::any_of(characters.begin(), characters.end(), [&](char c) { return skip(c); })) {
    }
  }
  /// At most 9 digits.
  Field number() {
    Field field;
    const std::string_view text = rest_.substr(0, 9);
    for (; field.digits < std::ssize(text) && is_digit(text[field.digits]); ++field.digits) {
      field.value = 10 * field.value + (text[field.digits] - '0');
    }
    rest_.remove_prefix(field.digits);
    return field;
  }
  std::string_view word() {
    const auto is_letter = [](char c) { return is_ascii_letter(c) || (c & 0x80) != 0; };
    const std::string_view taken(rest_.begin(),
                                 std::find_if_not(rest_.begin(), rest_.end(), is_letter));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  /// What stands between a month's name and a number.
  void skip_filler() {
    skip_any(" ,./-");
    if (!remove_prefix(rest_, "de ")) remove_prefix(rest_, "of ");
  }
  void skip_ordinal() {
    for (const std::string_view ending : {"st", "nd", "rd", "th", "er"}) {
      if (remove_prefix(rest_, ending)) return;
    }
  }

  /// Other numbers of four digits are likelier to be parts of codes. 9999 stands for "never".
  bool set_year(Field year) {
    date_.has_short_year = year.digits == 2;
    // As in POSIX.
    date_.year = year.value + (year.digits != 2 ? 0 : year.value < 69 ? 2000 : 1900);
    return year.digits == 2 ||
           (year.digits == 4 && ((year.value >= 1500 && year.value < 2500) || year.value == 9999));
  }
  bool set_month_alone(int month) {
    date_.month = month;
    date_.has_day = false;
    return month > 0;
  }
  bool read_day() {
    const Field day = number();
    date_.day = day.value;
    return day.is_short();
  }

  bool read_date(bool is_expected) {
    if (!is_digit(peek())) {
      std::string_view name = word();
      if (name == "Q") return read_quarter_and_year();
      if (name.size() <= 9 && is_weekday(name)) {
        skip_any(" ,.");
        name = word();
        if (name.empty()) return is_digit(peek()) && read_date(is_expected);
      }
      return read_after_month_name(name);
    }
    const Field first = number();
    if (first.digits == 4) return read_after_year(first);
    if (first.digits == 8 && (peek() == 'T' || is_expected)) {
      date_ = {first.value / 10'000, first.value / 100 % 100, first.value % 100};
      return true;
    }
    return first.is_short() && read_after_day_or_month(first);
  }

  /// As in "Q1 2024".
  bool read_quarter_and_year() {
    const Field quarter = number();
    skip_any(" -/");
    return quarter.digits == 1 && set_year(number()) && !date_.has_short_year &&
           set_month_alone(3 * quarter.value - 2);
  }

  bool read_after_year(Field year) {
    const bool is_usual_year = set_year(year);
    const char separator = peek();
    if (separator == '-' || separator == '/' || separator == '.' || separator == ' ') {
      rest_.remove_prefix(1);
      const bool is_spaced = separator == '.' && skip(' ');
      if (is_digit(peek())) {
        const Field month = number();
        if (!month.is_short() || separator == ' ') return false;
        if (rest_.empty()) {
          date_.could_be_season = month.value == (year.value + 1) % 100;
          return is_usual_year && separator != '.' && month.digits == 2 &&
                 set_month_alone(month.value);
        }
        if (!skip(separator) || (is_spaced && !skip(' '))) return false;
        const Field day = number();
        date_.month = month.value;
        date_.day = day.value;
        if (is_spaced) skip('.');
        const bool is_padded = month.digits == 2 && day.digits == 2;
        // 2023.1.2 is a version.
        if (!day.is_short() || (separator == '.' && !is_padded && !is_spaced)) return false;
        return is_usual_year || (is_padded && separator == '-');
      }
    }
    return is_usual_year && read_words_after_year();
  }

  /// As in "2024 Q1", "2024M01", "2024-Jan-05" and "2024年1月5日".
  bool read_words_after_year() {
    if (remove_prefix(rest_, "年")) {
      const Field month = number();
      if (!month.is_short() || !remove_prefix(rest_, "月")) return false;
      date_.month = month.value;
      return rest_.empty() ? set_month_alone(month.value)
                           : read_day() && remove_prefix(rest_, "日");
    }
    const std::string_view name = word();
    if (name == "Q" || name == "M") {
      const Field period = number();
      return period.digits == (name == "Q" ? 1 : 2) &&
             set_month_alone(name == "Q" ? 3 * period.value - 2 : period.value);
    }
    date_.month = month_named(name);
    if (rest_.empty()) return set_month_alone(date_.month);
    skip_filler();
    return date_.month > 0 && read_day();
  }

  bool read_after_day_or_month(Field first) {
    const char separator = peek();
    const std::string_view before = rest_;
    if (skip('/') || skip('-') || skip('.')) {
      const bool is_spaced = separator == '.' && skip(' ');
      if (const Field second = number(); second.digits > 0) {
        // 1/2000 is a ratio.
        if (second.digits == 4) {
          return separator == '/' && first.digits == 2 && set_year(second) &&
                 set_month_alone(first.value);
        }
        if (!second.is_short() || !skip(separator) || (is_spaced && !skip(' '))) return false;
        date_.month = first.value;
        date_.day = second.value;
        date_.has_open_order = true;
        if (!set_year(number())) return false;
        date_.could_be_version = date_.has_short_year && separator == '.' && rest_.empty();
        // 1.2.10 is a version, and 5-10-10 a mixture.
        return !date_.has_short_year || separator == '/' || first.digits + second.digits == 4;
      }
    }
    rest_ = before;
    date_.day = first.value;
    skip_ordinal();
    skip_filler();
    date_.month = month_named(word());
    skip_filler();
    return date_.month > 0 && set_year(number());
  }

  bool read_after_month_name(std::string_view name) {
    date_.month = month_named(name);
    if (date_.month == 0) return false;
    skip_filler();
    const Field first = number();
    if (first.digits == 4) return set_year(first) && set_month_alone(date_.month);
    if (!first.is_short()) return false;
    date_.day = first.value;
    skip_ordinal();
    skip_filler();
    // The C library puts the time before the year.
    if (rest_.substr(0, 3).find(':') != std::string_view::npos) {
      if (!read_time(false)) return false;
      skip(' ');
    }
    return set_year(number()) && !date_.has_short_year;
  }

  bool read_time_after_date() {
    if (skip('T') || skip('t')) return read_time(true);
    const std::size_t size = rest_.size();
    skip_any(" ,:_");
    remove_prefix(rest_, "at ");
    return rest_.size() < size && read_time(false);
  }

  bool read_time(bool follows_t) {
    Field hour = number();
    Field minute{0, 2};
    Field second{0, 2};
    bool has_minutes = true;
    if (follows_t && (hour.digits == 4 || hour.digits == 6)) {
      const int clock = hour.value * (hour.digits == 4 ? 100 : 1);
      hour = {clock / 10'000, 2};
      minute.value = clock / 100 % 100;
      second.value = clock % 100;
      read_fraction();
    } else if (const char separator = peek(); skip(':') || (!follows_t && skip('.'))) {
      minute = number();
      if (skip(separator)) {
        second = number();
        read_fraction();
      } else if (separator == '.') {
        return false;
      }
    } else {
      has_minutes = false;
    }
    if (!hour.is_short() || minute.digits != 2 || second.digits != 2) return false;
    if (const std::optional<bool> is_pm = read_half_of_day()) {
      if (hour.value == 0 || hour.value > 12) return false;
      hour.value = hour.value % 12 + (*is_pm ? 12 : 0);
    } else if (!has_minutes && !follows_t) {
      return false;
    }
    date_.time += ((hour.value * 60 + minute.value) * 60 + second.value) * microseconds_per_second;
    date_.has_time = true;
    return minute.value < 60 && second.value <= 60 && date_.time <= microseconds_per_day &&
           (rest_.empty() || read_zone());
  }

  void read_fraction() {
    if (rest_.size() < 2 || !is_digit(rest_[1]) || !(skip('.') || skip(','))) return;
    for (int64_t weight = microseconds_per_second / 10; is_digit(peek()); weight /= 10) {
      date_.time += weight * (rest_[0] - '0');
      date_.has_nanoseconds |= weight == 0 && rest_[0] != '0';
      rest_.remove_prefix(1);
    }
  }

  std::optional<bool> read_half_of_day() {
    if (rest_.size() < 2) return {};
    const std::string_view before = rest_;
    if (!skip(' ')) remove_prefix(rest_, "\u202F");
    for (const std::string_view half : {"am", "pm", "a.m.", "p.m."}) {
      if (!equals_ignoring_case(rest_.substr(0, half.size()), half)) continue;
      rest_.remove_prefix(half.size());
      return half[0] == 'p';
    }
    rest_ = before;
    return {};
  }

  /// True also if there is none.
  bool read_zone() {
    skip(' ');
    if (const std::string_view name = word(); !name.empty()) {
      const std::optional<int> hours = offset_of_zone(name);
      if (!hours) return false;
      date_.time -= *hours * microseconds_per_hour;
      date_.has_zone = true;
      if (*hours != 0) return true;
    }
    const bool is_west = skip('-');
    if (!is_west && !skip('+')) return true;
    Field hours = number();
    Field minutes{0, 2};
    if (hours.digits == 4) {
      minutes.value = hours.value % 100;
      hours = {hours.value / 100, 2};
    } else if (skip(':')) {
      minutes = number();
    }
    if (!hours.is_short() || hours.value > 14 || minutes.digits != 2 || minutes.value >= 60) {
      return false;
    }
    date_.time += (is_west ? 1 : -1) * (hours.value * 60 + minutes.value) * microseconds_per_minute;
    date_.has_zone = true;
    // Java adds the zone's name, as in "+01:00[Europe/Paris]".
    if (rest_.starts_with('[') && rest_.ends_with(']')) rest_ = {};
    return true;
  }

  std::string_view rest_;
  SpelledDate date_;
};

}  // namespace

std::optional<SpelledDate> parse_date(std::string_view text, bool is_expected) {
  text = trim(text);
  if (text.size() < 6 || text.size() > 64 || !has_digit(text)) return {};
  return DateParser(text).parse(is_expected);
}

}  // namespace spool::detail::io
