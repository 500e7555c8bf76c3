#pragma once

#include <spool/tensor/moved_from.h>
#include <spool/tensor/tensor.h>

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace spool {

class Column;

namespace detail {
struct ColumnData;
inline const ColumnData& data_of(const Column& column);
inline Column column_of(std::string name, std::shared_ptr<const ColumnData> data);
}  // namespace detail

/// What a column holds: an integer is an exact int64, a real is a double, and a datetime is exact
/// to the microsecond.
enum class ColumnType : uint8_t { boolean, integer, real, text, datetime };

/// The name, such as "real".
std::string to_string(ColumnType type);
std::ostream& operator<<(std::ostream& stream, ColumnType type);

/// A number or a text to put in place of missing values.
struct FillValue {
  template <class T>
  requires std::is_arithmetic_v<T> FillValue(T value) : number(static_cast<double>(value)) {}
  FillValue(const char* value) : text(value) {}
  FillValue(std::string value) : text(std::move(value)) {}

  double number = 0;
  std::optional<std::string> text;
};

/// A named list of values of one type, any of which may be missing. It never changes, so a copy
/// is cheap. Rows count from 0, and negative ones from the end.
class Column {
 public:
  /// From a tensor of one axis. NaN is missing.
  Column(std::string name, const Tensor& values);
  /// From text. An empty string is missing.
  Column(std::string name, const std::vector<std::string>& values);

  const std::string& name() const { return name_; }
  ColumnType type() const;
  /// True for all but text and dates: a boolean counts as 0 or 1.
  bool is_numeric() const { return type() != ColumnType::text && type() != ColumnType::datetime; }
  int64_t size() const;
  int64_t missing_count() const;

  bool is_missing(int64_t row) const;
  /// A value of a numeric column, or NaN if it is missing.
  double number(int64_t row) const;
  /// The exact value, which must be whole and not missing.
  int64_t integer(int64_t row) const;
  /// Any value as text, or "" if it is missing. A date is in ISO 8601.
  std::string text(int64_t row) const;

  // Statistics of a numeric column. They skip missing values, and are NaN if there is no other.
  double mean() const;
  double median() const;
  double min() const;
  double max() const;
  /// The sample standard deviation.
  double std() const;

  /// The distinct values of a text or datetime column as typed, sorted by code point.
  std::vector<std::string> categories() const;

  // The parts of a datetime column, as integers. Times that had a zone are in UTC.
  Column year() const;
  Column month() const;
  Column day() const;
  Column dayofyear() const;
  /// Monday is 0.
  Column weekday() const;
  Column hour() const;
  Column minute() const;
  Column second() const;
  /// Seconds from the start of 1970, as reals.
  Column timestamp() const;

  /// `function` of each value that is present. It takes a double, an int64_t or a std::string. It
  /// returns a number, a bool or text, or a std::optional of one, which is empty for missing.
  template <class Function>
  Column map(Function function) const;

  /// A numeric column as a tensor: what `Table::to_tensor` gives, with one axis.
  Tensor to_tensor(const TensorOptions& options = {}) const;
  /// A bool tensor of the rows that are missing.
  Tensor isna() const;
  /// A bool tensor of the rows of a text or datetime column that hold `value`.
  Tensor eq(const std::string& value) const;
  Column fillna(const FillValue& value) const;
  Column rename(std::string name) const;

 private:
  friend const detail::ColumnData& detail::data_of(const Column& column);
  friend Column detail::column_of(std::string name, std::shared_ptr<const detail::ColumnData> data);

  Column(std::string name, std::shared_ptr<const detail::ColumnData> data)
      : name_(std::move(name)), data_("Column", std::move(data)) {}

  Column with_values(const std::vector<std::optional<bool>>& values) const;
  Column with_values(const std::vector<std::optional<int64_t>>& values) const;
  Column with_values(const std::vector<std::optional<double>>& values) const;
  Column with_values(const std::vector<std::optional<std::string>>& values) const;

  std::string name_;
  detail::CheckedPointer<std::shared_ptr<const detail::ColumnData>> data_{"Column"};
};

namespace detail {
inline const ColumnData& data_of(const Column& column) { return *column.data_; }
inline Column column_of(std::string name, std::shared_ptr<const ColumnData> data) {
  return {std::move(name), std::move(data)};
}

/// The type in which a column holds a T.
template <class T>
struct ColumnValue {
  using Number = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;
  using Other = std::conditional_t<std::is_arithmetic_v<T>, Number, std::string>;
  using type = std::conditional_t<std::is_same_v<T, bool>, bool, Other>;
};
template <class T>
struct ColumnValue<std::optional<T>> : ColumnValue<T> {};
}  // namespace detail

template <class Function>
Column Column::map(Function function) const {
  const auto apply = [&](auto value_at) {
    using Result = std::decay_t<decltype(function(value_at(0)))>;
    std::vector<std::optional<typename detail::ColumnValue<Result>::type>> results(size());
    for (int64_t row = 0; row < size(); ++row) {
      if (!is_missing(row)) results[row] = function(value_at(row));
    }
    return with_values(results);
  };
  // Braces forbid narrowing, so this holds only for a function of an int64_t.
  if constexpr (requires(int64_t exact) { function({exact}); }) {
    return apply([this](int64_t row) { return integer(row); });
  } else if constexpr (std::is_invocable_v<Function&, double>) {
    return apply([this](int64_t row) { return number(row); });
  } else {
    return apply([this](int64_t row) { return text(row); });
  }
}

}  // namespace spool
