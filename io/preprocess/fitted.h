#pragma once

// The fitted state of a Preprocessor.

#include <spool/io/preprocess/date_features.h>
#include <spool/io/preprocess/preprocessor.h>
#include <spool/io/table/column_source.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace spool::detail {

/// How one column is encoded: by its `levels` if it has a `categorical`, and else as a number or a
/// date.
struct FittedColumn {
  std::string name;
  ColumnType type = ColumnType::real;
  /// The count of missing values in the fitted rows.
  int64_t missing = 0;
  bool has_indicator = false;
  /// It makes no feature, and later tables need not have it.
  bool is_identifier = false;
  /// How the fitted table's file was read. Version 1 did not store it.
  std::optional<io::CellFormat> format = {};

  /// A number becomes (x - center) / scale, with `fill` for a missing x. So does a date's trend.
  double fill = 0;
  double center = 0;
  double scale = 1;
  /// `center` is there only for float32's sake, and shows in the feature's name.
  bool has_offset = false;
  std::vector<DateFeature> date_features = {};

  std::optional<Categorical> categorical = {};
  std::vector<std::string> levels = {};
  /// The level that replaces a missing value. Unset, missing is a level of its own, after the
  /// others.
  std::optional<int32_t> fill_level = {};
  /// How many rare levels share one last level with those that the fit did not see.
  int64_t pooled = 0;
  /// Positions in `levels`, by their text and by `canonical` of it. They are not stored.
  std::unordered_map<std::string, int32_t> level_of_text = {};
  std::unordered_map<std::string, int32_t> level_of_value = {};

  int32_t missing_level() const { return fill_level.value_or(static_cast<int32_t>(levels.size())); }
  int32_t pool_level() const { return static_cast<int32_t>(levels.size()) + (fill_level ? 0 : 1); }

  /// How many features it makes, apart from its indicator.
  int64_t width() const {
    if (is_identifier) return 0;
    if (categorical == Categorical::one_hot) return pool_level() + (pooled > 0 ? 1 : 0);
    return type == ColumnType::datetime ? io::width_of(date_features) : 1;
  }
};

struct Fitted {
  /// In the order of their features. The indicators follow them all.
  std::vector<FittedColumn> columns;
  /// Its levels are the classes.
  std::optional<FittedColumn> target;
  DType dtype = float32;
  int64_t dropped_rows = 0;
  std::vector<std::string> warnings;

  std::mutex mutex;
  std::vector<std::string> transform_warnings;
};

}  // namespace spool::detail
