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

/// What a column holds: an integer is an exact int64, and a real is a double.
enum class ColumnType : uint8_t { boolean, integer, real, text };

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
  /// True for all but text: a boolean counts as 0 or 1.
  bool is_numeric() const { return type() != ColumnType::text; }
  int64_t size() const;
  int64_t missing_count() const;

  bool is_missing(int64_t row) const;
  /// A value of a numeric column, or NaN if it is missing.
  double number(int64_t row) const;
  /// The exact value, which must be whole and not missing.
  int64_t integer(int64_t row) const;
  /// Any value as text, or "" if it is missing.
  std::string text(int64_t row) const;

  // Statistics of a numeric column. They skip missing values, and are NaN if there is no other.
  double mean() const;
  double median() const;
  double min() const;
  double max() const;
  /// The sample standard deviation.
  double std() const;

  /// The distinct values of a text column, sorted by code point. Missing is not one.
  std::vector<std::string> categories() const;

  /// A numeric column as a tensor: float32 unless `options` says otherwise, with NaN for missing.
  Tensor to_tensor(const TensorOptions& options = {}) const;
  /// A bool tensor of the rows that are missing.
  Tensor isna() const;
  /// A bool tensor of the rows of a text column that hold `value`.
  Tensor eq(const std::string& value) const;
  Column fillna(const FillValue& value) const;
  Column rename(std::string name) const;

 private:
  friend const detail::ColumnData& detail::data_of(const Column& column);
  friend Column detail::column_of(std::string name, std::shared_ptr<const detail::ColumnData> data);

  Column(std::string name, std::shared_ptr<const detail::ColumnData> data)
      : name_(std::move(name)), data_("Column", std::move(data)) {}

  std::string name_;
  detail::CheckedPointer<std::shared_ptr<const detail::ColumnData>> data_{"Column"};
};

namespace detail {
inline const ColumnData& data_of(const Column& column) { return *column.data_; }
inline Column column_of(std::string name, std::shared_ptr<const ColumnData> data) {
  return {std::move(name), std::move(data)};
}
}  // namespace detail

}  // namespace spool
