#pragma once

// The features of a datetime column.

#include <spool/io/preprocess/preprocessor.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace spool::detail::io {

/// Such as "weekday".
std::string name_of(DateFeature feature);
int64_t width_of(std::span<const DateFeature> features);
/// What follows the column's name in each feature's, such as "weekday_Mon".
std::vector<std::string> feature_suffixes(std::span<const DateFeature> features);

/// The trend, and the cycles that the dates span and have rows enough for.
std::vector<DateFeature> choose_date_features(const ColumnData& dates);

/// Writes one date's features, apart from its trend, over zeros. T is float or double.
template <class T>
void encode_cycles(std::span<const DateFeature> features, int64_t instant, T* row);

}  // namespace spool::detail::io
