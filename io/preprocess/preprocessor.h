#pragma once

#include <spool/io/csv/csv.h>
#include <spool/io/table/table.h>
#include <spool/tensor/moved_from.h>

#include <cstdint>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace spool {

class Preprocessor;

namespace detail {
struct Fitted;
Preprocessor preprocessor_of(std::shared_ptr<Fitted> fitted);
}  // namespace detail

/// What replaces a missing value. Under `mean` and `median`, missing text is a level.
enum class Impute : uint8_t { mean, median, most_frequent, constant };

/// How a text column becomes numbers: a feature for each level, or one feature of level numbers.
enum class Categorical : uint8_t { one_hot, codes };

/// What a datetime column becomes.
enum class DateFeature : uint8_t {
  /// The time, with a mean of 0 and a deviation of 1 on the fitted rows.
  trend,
  /// The sine and cosine of the day of the year.
  year_cycle,
  /// One-hot, as `weekday` and `hour` are.
  month,
  weekday,
  /// The sine and cosine of the time of day.
  day_cycle,
  hour
};

/// The imputation of one column.
struct ColumnImpute {
  Impute impute = Impute::mean;
  /// For `Impute::constant`.
  FillValue fill_value = 0;
};

/// For plain numbers and categories, the defaults give what pandas' `get_dummies(dummy_na=True)`
/// and then `fillna(mean)` give.
struct PreprocessorOptions {
  /// The column to predict, which is not a feature. Rows that lack it are left out of the fit.
  std::string target = {};
  Impute impute = Impute::mean;
  /// For `Impute::constant`: a number fills the numeric columns, and a text the text ones.
  FillValue fill_value = 0;
  /// Exceptions to `impute`, by column.
  std::map<std::string, ColumnImpute> column_impute = {};
  /// Adds a feature "<column>_missing" for each imputed column that lacks values in the fit.
  bool missing_indicators = false;
  /// Gives each numeric feature a mean of 0 and a deviation of 1 on the fitted rows.
  bool standardize = false;
  Categorical categorical = Categorical::one_hot;
  /// Past this many levels, the rarest are pooled into one. A target with more classes is refused.
  int64_t max_levels = 1000;
  /// Makes classes of a numeric target too, in ascending order.
  bool classify = false;
  /// Of the features and of a numeric target: float32 or float64.
  DType dtype = float32;
  /// Levels with fewer rows are pooled.
  int64_t min_frequency = 1;
  /// Leaves out the columns that only tell the rows apart, other than those in `keep`.
  bool drop_identifiers = true;
  std::vector<std::string> keep = {};
  /// For each datetime column. If this is empty, the trend and the cycles that its dates span.
  std::vector<DateFeature> date_features = {};
  /// Subtracts its least value from a feature that would lose its spread in float32.
  bool remove_offsets = true;
};

/// Turns tables into tensors, with the statistics and levels of the table that it was fitted on.
/// Columns are found by name; others are ignored. The tensors are on the default device.
///
/// It also remembers how each column was spelled: its decimal mark, unit, order of day and month,
/// and markers. So a later file, however short, gives the same features for the same cells, and
/// most surely when it is read with `CsvOptions::verbatim`.
class Preprocessor {
 public:
  static Preprocessor fit(const Table& table, const PreprocessorOptions& options = {});

  /// The features, rows by `feature_names()`.
  Tensor transform(const Table& table) const;
  /// The target, of one axis: int64 classes, or else its numbers. No row may lack it.
  Tensor transform_target(const Table& table) const;

  std::vector<std::string> feature_names() const;
  /// The name of each class. It is empty for a target of numbers.
  std::vector<std::string> class_names() const;
  /// How many rows the fit left out because they had no target.
  int64_t dropped_rows() const;
  /// A row for each fitted column: column, type, missing, fill (the imputed value), features,
  /// encoding.
  Table describe() const;
  /// Those of the fitted table, of the fit and of the latest `transform`.
  std::vector<std::string> warnings() const;

  /// All that was fitted, as versioned text: keep it in the metadata of the weights.
  std::string to_json() const;
  static Preprocessor from_json(std::string_view json);

 private:
  friend Preprocessor detail::preprocessor_of(std::shared_ptr<detail::Fitted> fitted);

  explicit Preprocessor(std::shared_ptr<detail::Fitted> fitted)
      : fitted_("Preprocessor", std::move(fitted)) {}

  detail::CheckedPointer<std::shared_ptr<detail::Fitted>> fitted_;
};

/// Prints `describe()`.
std::ostream& operator<<(std::ostream& stream, const Preprocessor& preprocessor);

struct LoadCsvOptions {
  /// The column to predict. Without one, `y` is undefined.
  std::string target = {};
  /// Columns that are not features, such as identifiers.
  std::vector<std::string> drop = {};
  CsvOptions csv = {};
  PreprocessorOptions preprocess = {};
};

struct LoadedCsv {
  Tensor X;
  Tensor y;
  Preprocessor preprocessor;
};

/// Reads a table, drops the rows without a target, fits a Preprocessor and applies it.
LoadedCsv load_csv(const std::string& path, const LoadCsvOptions& options = {});
LoadedCsv load_csv(std::istream& stream, const LoadCsvOptions& options = {});

}  // namespace spool
