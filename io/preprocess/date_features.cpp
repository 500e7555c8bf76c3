// A sine and a cosine follow a smooth cycle with two features. A weekend, a December or a rush hour
// is a step, which takes a feature for each level.

#include <spool/io/preprocess/date_features.h>
#include <spool/io/table/column_data.h>
#include <spool/io/table/dates.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <numbers>

namespace spool::detail::io {
namespace {

constexpr int64_t min_rows_per_level = 10;

int64_t width_of(DateFeature feature) {
  static constexpr int64_t widths[] = {1, 2, 12, 7, 2, 24};
  return widths[static_cast<int>(feature)];
}

using Circle = std::vector<std::array<double, 2>>;

/// The sine and cosine at each step of a period.
Circle circle_of(double period) {
  Circle circle;
  for (int step = 0; step < period; ++step) {
    const double angle = 2 * std::numbers::pi * step / period;
    circle.push_back({std::sin(angle), std::cos(angle)});
  }
  return circle;
}

const Circle& days_of_year() {
  static const Circle circle = circle_of(365.25);
  return circle;
}

const Circle& minutes_of_day() {
  static const Circle circle = circle_of(24 * 60);
  return circle;
}

}  // namespace

std::string name_of(DateFeature feature) {
  constexpr const char* names[] = {"trend", "year_cycle", "month", "weekday", "day_cycle", "hour"};
  return names[static_cast<int>(feature)];
}

int64_t width_of(std::span<const DateFeature> features) {
  int64_t width = 0;
  for (const DateFeature feature : features) width += width_of(feature);
  return width;
}

std::vector<std::string> feature_suffixes(std::span<const DateFeature> features) {
  constexpr const char* weekdays[] = {"Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"};
  std::vector<std::string> suffixes;
  for (const DateFeature feature : features) {
    for (int64_t i = 0; i < width_of(feature); ++i) {
      std::string& suffix = suffixes.emplace_back(name_of(feature));
      if (feature == DateFeature::trend) continue;
      suffix += '_';
      suffix += feature == DateFeature::weekday ? weekdays[i]
                : width_of(feature) == 2        ? (i == 0 ? "sin" : "cos")
                                         : std::to_string(i + (feature == DateFeature::month));
    }
  }
  return suffixes;
}

std::vector<DateFeature> choose_date_features(const ColumnData& dates) {
  int64_t first = INT64_MAX;
  int64_t last = INT64_MIN;
  std::bitset<13> months;
  std::bitset<32> days;
  std::bitset<7> weekdays;
  std::bitset<24> hours;
  bool has_seen_enough = false;
  for (const int64_t instant : dates.integers()) {
    if (instant == dates.missing_integer) continue;
    first = std::min(first, instant);
    last = std::max(last, instant);
    if (has_seen_enough) continue;
    const CivilTime civil(instant);
    months.set(civil.month);
    days.set(civil.day);
    weekdays.set(civil.weekday);
    hours.set(civil.time / microseconds_per_hour);
    has_seen_enough = months.count() > 1 && days.count() > 4 && weekdays.count() > 1 &&
                      (hours.count() > 1 || !dates.has_time);
  }
  const int64_t rows = dates.size - dates.missing;
  const int64_t span = rows > 0 ? (last - first) / microseconds_per_day : 0;
  std::vector<DateFeature> features{DateFeature::trend};
  const auto add_cycle = [&](DateFeature smooth, DateFeature levels) {
    features.push_back(smooth);
    if (rows >= min_rows_per_level * width_of(levels)) features.push_back(levels);
  };
  // Twelve monthly rows span 334 days.
  if (span >= 330 && months.count() > 1) add_cycle(DateFeature::year_cycle, DateFeature::month);
  // The weekday of a month's first or last day means nothing.
  if (span >= 13 && weekdays.count() > 1 && days.count() > 4)
    features.push_back(DateFeature::weekday);
  if (span >= 1 && hours.count() > 1) add_cycle(DateFeature::day_cycle, DateFeature::hour);
  return features;
}

template <class T>
void encode_cycles(std::span<const DateFeature> features, int64_t instant, T* row) {
  const CivilTime civil(instant);
  const auto put = [&](const std::array<double, 2>& point) {
    row[0] = static_cast<T>(point[0]);
    row[1] = static_cast<T>(point[1]);
  };
  for (const DateFeature feature : features) {
    switch (feature) {
      case DateFeature::trend:
        break;
      case DateFeature::year_cycle:
        put(days_of_year()[civil.dayofyear - 1]);
        break;
      case DateFeature::month:
        row[civil.month - 1] = 1;
        break;
      case DateFeature::weekday:
        row[civil.weekday] = 1;
        break;
      case DateFeature::day_cycle:
        put(minutes_of_day()[civil.time / microseconds_per_minute]);
        break;
      case DateFeature::hour:
        row[civil.time / microseconds_per_hour] = 1;
        break;
    }
    row += width_of(feature);
  }
}

template void encode_cycles(std::span<const DateFeature>, int64_t, float*);
template void encode_cycles(std::span<const DateFeature>, int64_t, double*);

}  // namespace spool::detail::io
