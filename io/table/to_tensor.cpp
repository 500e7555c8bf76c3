#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/table/column_data.h>
#include <spool/io/table/table.h>
#include <spool/io/text.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>

#include <algorithm>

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

void check_numeric(const Column& column) {
  if (column.is_numeric()) return;
  const std::string error = data_of(column).error();
  fail("to_tensor: column {} is {}; {}", shown(column.name()), column.type(),
       !error.empty() ? error
       : column.type() == ColumnType::text
           ? "drop it, or encode the table with a Preprocessor"
           : "take a part such as year() or timestamp(), or encode the table with a Preprocessor");
}

/// float32, float64 or int64: the first that keeps a column's whole numbers and its spread.
DType dtype_that_holds(const ColumnData& data) {
  if (data.type == ColumnType::real && loses_spread_in_float32(data)) return float64;
  DType dtype = float32;
  for (int64_t row = 0; row < data.size; ++row) {
    const double x = data.number(row);
    if (std::isnan(x)) continue;
    if (data.type == ColumnType::real) {
      // Other programs write integers as reals where some are missing.
      if (x != std::floor(x) || std::abs(x) > 0x1p53) return float32;
    } else if (x >= 0x1p63 || static_cast<int64_t>(x) != data.integers()[row]) {
      return int64;
    }
    if (static_cast<float>(x) != x) dtype = float64;
  }
  return dtype;
}

DType dtype_that_holds(const std::vector<Column>& columns) {
  DType dtype = float32;
  for (const Column& column : columns) {
    const DType needed = dtype_that_holds(data_of(column));
    if (needed == float64) dtype = float64;
    if (needed != int64) continue;
    for (const Column& other : columns) {
      if (other.type() != ColumnType::real && other.missing_count() == 0) continue;
      fail(
          "to_tensor: only int64 holds column {}, but {} has {}; convert them apart, or give a "
          "`dtype` to round to",
          shown(column.name()), shown(other.name()),
          other.missing_count() > 0 ? "missing values" : "reals");
    }
    return int64;
  }
  return dtype;
}

}  // namespace

Tensor Table::to_tensor(const TensorOptions& options) const {
  const CalledOp called("to_tensor");
  const std::vector<Column> all = columns();
  for (const Column& column : all) check_numeric(column);
  const DType dtype = options.dtype ? *options.dtype : dtype_that_holds(all);
  Tensor matrix = allocate("to_tensor", {num_rows(), num_columns()}, dtype, Device::cpu());
  const View& view = wait_for(matrix);
  cpu::parallel_for(num_rows(), cpu::grain_for(num_columns()), [&](int64_t begin, int64_t end) {
    dispatch(dtype, [&]<class T>() { fill_rows(all, view.as<T>(), begin, end); });
  });
  matrix = matrix.to(options.device.value_or(default_device()));
  return options.requires_grad ? matrix.requires_grad_() : matrix;
}

}  // namespace spool
