#pragma once

// The storage of a Column.

#include <spool/io/buffer.h>
#include <spool/io/table/column.h>
#include <spool/io/table/column_source.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace spool::detail {

inline constexpr int32_t missing_code = -1;

struct ColumnData {
  /// With uninitialised values.
  ColumnData(ColumnType column_type, int64_t row_count)
      : type(column_type), size(row_count), values(row_count * value_size()) {}

  ColumnType type;
  int64_t size;
  int64_t missing = 0;
  io::Buffer values;
  /// In an integer, boolean or datetime column, a value that it does not otherwise hold.
  int64_t missing_integer = INT64_MIN;
  /// Of a text column: sorted, distinct and all in use.
  std::vector<std::string> levels;
  /// Of a datetime column, whose integers are instants (dates.h).
  bool has_time = false;
  bool is_utc = false;
  /// Null unless the column was read from a file.
  std::shared_ptr<const io::ColumnSource> source;
  /// Kept where the values do not show how they were typed, as with dates and money. A Preprocessor
  /// that was fitted on another reading of the column starts from these.
  std::optional<io::TypedCells> typed;

  std::string error() const { return source ? source->error : ""; }
  int64_t value_size() const { return type == ColumnType::text ? 4 : 8; }
  /// NaN is missing.
  std::span<double> reals() const { return span<double>(); }
  std::span<int64_t> integers() const { return span<int64_t>(); }
  /// Positions in `levels`.
  std::span<int32_t> codes() const { return span<int32_t>(); }

  /// Of a numeric column: NaN where it is missing.
  double number(int64_t row) const {
    if (type == ColumnType::real) return reals()[row];
    return integers()[row] == missing_integer ? NAN : static_cast<double>(integers()[row]);
  }
  bool is_missing(int64_t row) const {
    return type == ColumnType::text ? codes()[row] == missing_code : std::isnan(number(row));
  }
  void count_missing();

 private:
  template <class T>
  std::span<T> span() const {
    return {values.as<T>(), static_cast<std::size_t>(size)};
  }
};

namespace io {

using ColumnPtr = std::shared_ptr<ColumnData>;

ColumnPtr make_reals(int64_t size, const std::function<double(int64_t)>& value_at);
/// `type` is integer, boolean or datetime.
ColumnPtr make_integers(ColumnType type, int64_t size,
                        const std::function<std::optional<int64_t>(int64_t)>& value_at);
/// `code_at` gives positions in `levels`, which may be in any order, repeated or unused.
ColumnPtr make_text(const std::vector<std::string>& levels, int64_t size,
                    const std::function<int32_t(int64_t)>& code_at);
/// `rows` must be in range.
Column take_rows(const Column& column, std::span<const int64_t> rows);

/// The column as text: as it was typed if that is known, and else as `Column::text` gives it.
Column as_text(const Column& column);

/// Whether a numeric column lies so far from zero that float32 would merge much of its spread.
bool loses_spread_in_float32(const ColumnData& data);

/// The shortest text that reads back as the same real.
std::string real_to_text(double value);

}  // namespace io
}  // namespace spool::detail
