#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/table/column_data.h>
#include <spool/io/table/table.h>
#include <spool/io/text.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <unordered_set>

namespace spool {

using namespace detail;
using namespace detail::io;

namespace {

/// Empty if T cannot hold the value.
template <class T>
std::optional<T> element_at(const ColumnData& data, int64_t row) {
  const double x = data.number(row);
  if constexpr (std::is_integral_v<T>) {
    if (!(x == std::floor(x)) || (data.type == ColumnType::real && (x < -0x1p63 || x >= 0x1p63))) {
      return {};
    }
    const int64_t whole =
        data.type == ColumnType::real ? static_cast<int64_t>(x) : data.integers()[row];
    const auto element = static_cast<T>(whole);
    return static_cast<int64_t>(element) == whole ? std::optional(element) : std::nullopt;
  } else {
    const auto element = T(static_cast<std::conditional_t<sizeof(T) == 8, double, float>>(x));
    if (std::isinf(static_cast<double>(element)) && !std::isinf(x)) return {};
    return element;
  }
}

template <class T>
void fill_rows(const std::vector<Column>& columns, T* matrix, int64_t begin, int64_t end) {
  constexpr int64_t block = 128;  // of rows, so that the strided writes stay in the cache
  for (; begin < end; begin += block) {
    for (std::size_t i = 0; i < columns.size(); ++i) {
      for (int64_t row = begin; row < std::min(begin + block, end); ++row) {
        const std::optional<T> element = element_at<T>(data_of(columns[i]), row);
        if (!element) {
          fail("to_tensor: {} cannot hold row {} of column {}, which is {}", dtype_of<T>, row,
               shown(columns[i].name()),
               columns[i].is_missing(row) ? "missing; use fillna or dropna first"
                                          : columns[i].text(row) + "; ask for float64");
        }
        matrix[row * columns.size() + i] = *element;
      }
    }
  }
}

}  // namespace

Table::Table(std::vector<Column> columns, std::vector<std::string> warnings)
    : columns_(std::move(columns)), warnings_(std::move(warnings)) {
  std::unordered_set<std::string_view> names;
  for (const Column& column : columns_) {
    if (column.size() != num_rows()) {
      fail("Table: column {} has {} rows, but {} has {}", shown(column.name()), column.size(),
           shown(columns_.front().name()), num_rows());
    }
    if (!is_valid_text(column.name())) {
      fail("Table: the name {} is not UTF-8 text; rename the column", shown(column.name()));
    }
    if (!names.insert(column.name()).second) {
      fail("Table: two columns are named {}; rename or drop one", shown(column.name()));
    }
  }
}

std::vector<std::string> Table::column_names() const {
  std::vector<std::string> names;
  for (const Column& column : columns_) names.push_back(column.name());
  return names;
}

bool Table::contains(const std::string& name) const {
  return NameIndex(column_names()).find(name).has_value();
}

Column Table::operator[](const std::string& name) const {
  for (const Column& column : columns_) {
    if (column.name() == name) return column;
  }
  return columns_[NameIndex(column_names()).at("Table", name)];
}

Table Table::select(const std::vector<std::string>& names) const {
  const NameIndex index(column_names());
  std::vector<Column> selected;
  for (const std::string& name : names) selected.push_back(columns_[index.at("select", name)]);
  return Table(std::move(selected), warnings_);
}

Table Table::drop(const std::vector<std::string>& names) const {
  const NameIndex index(column_names());
  std::vector<bool> is_dropped(columns_.size());
  for (const std::string& name : names) is_dropped[index.at("drop", name)] = true;
  std::vector<Column> kept;
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    if (!is_dropped[i]) kept.push_back(columns_[i]);
  }
  return Table(std::move(kept), warnings_);
}

Table Table::with_column(const Column& column) const {
  std::vector<Column> columns = columns_;
  const auto old = std::find_if(columns.begin(), columns.end(),
                                [&](const Column& each) { return each.name() == column.name(); });
  if (old != columns.end()) {
    *old = column;
  } else {
    columns.push_back(column);
  }
  return Table(std::move(columns), warnings_);
}

Table Table::slice(int64_t start, int64_t stop) const {
  const auto clip = [&](int64_t row) {
    return std::clamp<int64_t>(row < 0 ? row + num_rows() : row, 0, num_rows());
  };
  std::vector<int64_t> rows(std::max<int64_t>(clip(stop) - clip(start), 0));
  std::iota(rows.begin(), rows.end(), clip(start));
  return take(rows);
}

Table Table::take(const std::vector<int64_t>& rows) const {
  std::vector<int64_t> wrapped = rows;
  for (int64_t& row : wrapped) {
    if (row < -num_rows() || row >= num_rows()) {
      fail("take: the table has {} rows, so there is no row {}", num_rows(), row);
    }
    if (row < 0) row += num_rows();
  }
  Table taken = *this;
  for (Column& column : taken.columns_) column = take_rows(column, wrapped);
  return taken;
}

Table Table::take(const Tensor& rows) const {
  const detail::CalledOp called("take");
  if (rows.ndim() != 1 || rows.is_floating_point() || rows.dtype() == bool_) {
    fail("take: the rows must be integers along one axis, not {} of shape {}; a mask is for filter",
         rows.dtype(), rows.shape());
  }
  return take(rows.to_vector<int64_t>());
}

Table Table::filter(const Tensor& mask) const {
  const detail::CalledOp called("filter");
  if (mask.dtype() != bool_ || mask.shape() != Shape{num_rows()}) {
    fail("filter: the mask must be bool of shape [{}], not {} of shape {}", num_rows(),
         mask.dtype(), mask.shape());
  }
  const std::vector<uint8_t> is_kept = mask.to_vector<uint8_t>();
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < num_rows(); ++row) {
    if (is_kept[row] != 0) rows.push_back(row);
  }
  return take(rows);
}

Table Table::dropna(const DropnaOptions& options) const {
  const Table looked_at = options.subset.empty() ? *this : select(options.subset);
  if (options.axis == 1) {
    std::vector<std::string> sparse;
    for (const Column& column : looked_at.columns_) {
      if (num_rows() - column.missing_count() < options.thresh.value_or(num_rows())) {
        sparse.push_back(column.name());
      }
    }
    return drop(sparse);
  }
  if (options.axis != 0) fail("dropna: axis must be 0 (rows) or 1 (columns), not {}", options.axis);
  std::vector<int64_t> present(num_rows(), looked_at.num_columns());
  for (const Column& column : looked_at.columns_) {
    if (column.missing_count() == 0) continue;
    for (int64_t row = 0; row < column.size(); ++row)
      present[row] -= data_of(column).is_missing(row);
  }
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < std::ssize(present); ++row) {
    if (present[row] >= options.thresh.value_or(looked_at.num_columns())) rows.push_back(row);
  }
  return rows.size() == present.size() ? *this : take(rows);
}

Table Table::fillna(const FillValue& value) const {
  Table filled = *this;
  for (Column& column : filled.columns_) {
    if (value.text.has_value() != column.is_numeric()) column = column.fillna(value);
  }
  return filled;
}

Table Table::fillna(const std::string& name, const FillValue& value) const {
  return with_column((*this)[name].fillna(value));
}

Table Table::describe() const {
  std::vector<std::string> types;
  for (const Column& column : columns_) types.push_back(to_string(column.type()));
  std::vector<Column> summary{{"column", column_names()}, {"type", types}};
  const auto add_count = [&](const char* name, std::optional<int64_t> (*count)(const Column&)) {
    const auto count_at = [&](int64_t i) { return count(columns_[i]); };
    summary.push_back(column_of(name, make_integers(ColumnType::integer, num_columns(), count_at)));
  };
  add_count("count", [](const Column& c) { return std::optional(c.size() - c.missing_count()); });
  add_count("missing", [](const Column& c) { return std::optional(c.missing_count()); });
  add_count("levels", [](const Column& c) {
    return c.is_numeric() ? std::nullopt : std::optional<int64_t>(data_of(c).levels.size());
  });
  const auto add_statistic = [&](const char* name, double (Column::*statistic)() const) {
    const auto value_at = [&](int64_t i) {
      return columns_[i].is_numeric() ? (columns_[i].*statistic)() : NAN;
    };
    summary.push_back(column_of(name, make_reals(num_columns(), value_at)));
  };
  add_statistic("mean", &Column::mean);
  add_statistic("std", &Column::std);
  add_statistic("min", &Column::min);
  add_statistic("median", &Column::median);
  add_statistic("max", &Column::max);
  return Table(std::move(summary));
}

Tensor Table::to_tensor(const TensorOptions& options) const {
  const detail::CalledOp called("to_tensor");
  for (const Column& column : columns_) {
    if (column.is_numeric()) continue;
    const std::string& number_error = data_of(column).number_error;
    fail("to_tensor: column {} is text; {}", shown(column.name()),
         number_error.empty() ? "drop it, or encode the table with a Preprocessor" : number_error);
  }
  const DType dtype = options.dtype.value_or(float32);
  Tensor matrix = detail::allocate("to_tensor", {num_rows(), num_columns()}, dtype, Device::cpu());
  const detail::View& view = detail::wait_for(matrix);
  detail::cpu::parallel_for(
      num_rows(), detail::cpu::grain_for(num_columns()), [&](int64_t begin, int64_t end) {
        detail::dispatch(dtype, [&]<class T>() { fill_rows(columns_, view.as<T>(), begin, end); });
      });
  matrix = matrix.to(options.device.value_or(default_device()));
  return options.requires_grad ? matrix.requires_grad_() : matrix;
}

}  // namespace spool
