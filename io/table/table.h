#pragma once

#include <spool/io/table/column.h>

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

namespace spool {

namespace detail {
class ColumnList;
}

struct DropnaOptions {
  /// 0 drops rows, and 1 drops columns.
  int64_t axis = 0;
  /// The columns to look at; all of them if this is empty.
  std::vector<std::string> subset = {};
  /// Keeps what has at least this many values. Unset, it keeps only what lacks none.
  std::optional<int64_t> thresh = {};
};

/// Columns of one length with distinct names. A table never changes: each operation returns a new
/// one, which shares the columns that stay as they were.
///
/// A column is found by its exact name, or else by the only match that ignores case.
class Table {
 public:
  Table() = default;
  explicit Table(std::vector<Column> columns, std::vector<std::string> warnings = {});

  int64_t num_rows() const;
  int64_t num_columns() const;
  std::vector<std::string> column_names() const;
  std::vector<Column> columns() const;
  bool contains(const std::string& name) const;
  Column operator[](const std::string& name) const;
  /// What the reader found ambiguous or skipped, each with its line, value and remedy. A
  /// warning about a column goes when the column is dropped or replaced.
  std::vector<std::string> warnings() const;

  /// These columns, in this order.
  Table select(const std::vector<std::string>& names) const;
  /// All columns but these.
  Table drop(const std::vector<std::string>& names) const;
  /// With `column` in place of the one of exactly its name, or else appended.
  Table with_column(const Column& column) const;

  /// The rows from `start` up to but not including `stop`, clipped as in Python.
  Table slice(int64_t start, int64_t stop) const;
  /// The first `count` rows.
  Table head(int64_t count = 5) const { return slice(0, count); }
  /// The rows at these positions, in this order.
  Table take(const std::vector<int64_t>& rows) const;
  /// The same for an integer tensor of one axis, such as a part of a `randperm`.
  Table take(const Tensor& rows) const;
  Table take(std::initializer_list<int64_t> rows) const { return take(std::vector(rows)); }
  /// The rows where a bool tensor of one axis is true.
  Table filter(const Tensor& mask) const;

  /// Without the rows, or the columns, that lack values.
  Table dropna(const DropnaOptions& options = {}) const;
  /// With `value` for what is missing: a number in each numeric column, a text in each text one,
  /// and a text that is a date in each datetime one too.
  Table fillna(const FillValue& value) const;
  /// The same in one column.
  Table fillna(const std::string& name, const FillValue& value) const;

  /// A row for each column: column, type, count, missing, levels, mean, std, min, median, max.
  Table describe() const;
  /// Rows by columns, all numeric, with NaN for missing. With no dtype given it is float32, or
  /// float64 or int64 where float32 would alter integers or lose a column's spread.
  Tensor to_tensor(const TensorOptions& options = {}) const;

 private:
  friend Table concat(const std::vector<Table>& tables, int64_t axis);

  const detail::ColumnList& list() const;
  /// A miss is an error that starts with `op`.
  std::size_t position_of(const char* op, const std::string& name) const;
  /// With the same warnings about the file.
  Table with_list(detail::ColumnList columns) const;

  // Either may be null, which means empty.
  std::shared_ptr<const detail::ColumnList> columns_;
  std::shared_ptr<const std::vector<std::string>> warnings_;
};

/// On axis 0 the rows of each table in turn, with columns matched by name; on axis 1 the columns.
Table concat(const std::vector<Table>& tables, int64_t axis = 0);

/// In aligned columns. A table of more than `max_rows` shows its first and last ones.
std::string to_string(const Table& table, int64_t max_rows = 20);
std::ostream& operator<<(std::ostream& stream, const Table& table);
std::ostream& operator<<(std::ostream& stream, const Column& column);

}  // namespace spool
