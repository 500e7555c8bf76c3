#pragma once

// The fitted state of a Preprocessor.

#include <spool/io/preprocess/preprocessor.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace spool::detail {

/// How one column is encoded: by its `levels` if it has a `categorical`, and else as a number.
struct FittedColumn {
  std::string name;
  ColumnType type = ColumnType::real;
  /// The count of missing values in the fitted rows.
  int64_t missing = 0;
  bool has_indicator = false;

  /// A number becomes (x - center) / scale, with `fill` for a missing x.
  double fill = 0;
  double center = 0;
  double scale = 1;

  std::optional<Categorical> categorical = {};
  std::vector<std::string> levels = {};
  /// The level that replaces a missing value. Unset, missing is a level of its own, after the
  /// others.
  std::optional<int32_t> fill_level = {};

  /// How many features it makes, apart from its indicator.
  int64_t width() const {
    return categorical == Categorical::one_hot ? std::ssize(levels) + (fill_level ? 0 : 1) : 1;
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

namespace io {

/// Refuses a text column that looks like numbers which could not be read.
void check_not_malformed_numbers(const char* op, const Column& column);

}  // namespace io
}  // namespace spool::detail
