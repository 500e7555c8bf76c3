#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/preprocess/inputs.h>
#include <spool/io/text.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cstring>

namespace spool {

using namespace detail;
using namespace detail::io;

namespace {

// Each of these writes one column's features for some rows, into a matrix of zeros with `width`
// columns.

template <class T>
void encode_numbers(const char* op, const Input& input, T* first, int64_t width, int64_t begin,
                    int64_t end) {
  const ColumnData& data = data_of(input.column);
  const double fill = input.fitted.fill;
  const double center = input.fitted.center;
  const double scale = input.fitted.scale;
  for (int64_t row = begin; row < end; ++row) {
    const double x = data.number(row);
    const T feature = first[row * width] = static_cast<T>(((x == x ? x : fill) - center) / scale);
    if (std::isinf(feature)) [[unlikely]] {
      fail(
          "{}: row {} of column {} is {}, which is infinite in {}; list it in the `na_values` "
          "option, or leave the row out",
          op, row, shown(input.fitted.name), x == x ? x : fill, dtype_of<T>);
    }
  }
}

template <class T>
void encode_dates(const char* op, const Input& input, T* first, int64_t width, int64_t begin,
                  int64_t end) {
  const std::span<const DateFeature> features = input.fitted.date_features;
  for (std::size_t i = 0; i < features.size(); ++i) {
    if (features[i] != DateFeature::trend) continue;
    encode_numbers(op, input, first + width_of(features.first(i)), width, begin, end);
  }
  const ColumnData& data = data_of(input.column);
  for (int64_t row = begin; row < end; ++row) {
    if (!data.is_missing(row)) encode_cycles(features, data.integers()[row], first + row * width);
  }
}

template <class T>
void encode_levels(const Input& input, T* first, int64_t width, int64_t begin, int64_t end) {
  const FittedColumn& fitted = input.fitted;
  const bool is_one_hot = fitted.categorical == Categorical::one_hot;
  const int32_t if_missing = fitted.missing_level();
  const int32_t if_unseen = fitted.pooled > 0 ? fitted.pool_level()
                            : is_one_hot      ? unseen
                                              : static_cast<int32_t>(fitted.levels.size());
  for (int64_t row = begin; row < end; ++row) {
    int32_t level = input.level_at(row);
    level = level == missing_code ? if_missing : level == unseen ? if_unseen : level;
    if (!is_one_hot) {
      first[row * width] = static_cast<T>(level);
    } else if (level != unseen) {
      first[row * width + level] = 1;
    }
  }
}

template <class T>
void encode_all(const char* op, const std::vector<Input>& inputs, const Tensor& matrix,
                int64_t width) {
  T* const elements = detail::wait_for(matrix).as<T>();
  // Rows go in blocks that stay in the cache while one column after another is written.
  const int64_t block = std::max<int64_t>(8192 / width, 8);
  const auto encode_rows = [&](int64_t begin, int64_t last) {
    for (; begin < last; begin += block) {
      const int64_t end = std::min(begin + block, last);
      std::memset(elements + begin * width, 0, (end - begin) * width * sizeof(T));
      T* first = elements;
      for (const Input& input : inputs) {
        if (input.fitted.categorical) {
          encode_levels(input, first, width, begin, end);
        } else if (input.fitted.type == ColumnType::datetime) {
          encode_dates(op, input, first, width, begin, end);
        } else {
          encode_numbers(op, input, first, width, begin, end);
        }
        first += input.fitted.width();
      }
      for (const Input& input : inputs) {
        if (!input.fitted.has_indicator) continue;
        for (int64_t row = begin; row < end; ++row) {
          first[row * width] = input.is_missing(row);
        }
        ++first;
      }
    }
  };
  detail::cpu::parallel_for(matrix.size(0), detail::cpu::grain_for(width), encode_rows);
}

Tensor encoded(const char* op, const std::vector<Input>& inputs, const Shape& shape, DType dtype) {
  const Tensor matrix = detail::allocate(op, shape, dtype, Device::cpu());
  if (matrix.numel() > 0) {
    detail::dispatch<detail::FloatAndDouble>(op, dtype, [&]<class T>() {
      encode_all<T>(op, inputs, matrix, matrix.numel() / shape[0]);
    });
  }
  return matrix.to(default_device());
}

Column column_named(const char* context, const Table& table, const std::string& name) {
  if (table.contains(name)) return table[name];
  return table.columns()[NameIndex(table.column_names()).at(context, name)];
}

std::optional<std::string> unseen_warning(const Input& input) {
  const std::vector<int32_t>& levels = input.fitted_levels;
  const int64_t count = std::count(levels.begin(), levels.end(), unseen);
  // The pool is there for those.
  if (count == 0 || input.fitted.pooled > 0) return {};
  const int64_t first = std::find(levels.begin(), levels.end(), unseen) - levels.begin();
  return fmt::format(
      "column {} has {}{}, which the fit did not see, so it is encoded as {}",
      shown(input.fitted.name), shown(data_of(input.column).levels[first]),
      count > 1 ? fmt::format(" and {} more", count - 1) : "",
      input.fitted.categorical == Categorical::one_hot ? "all zeros" : "the code after the last");
}

}  // namespace

Tensor Preprocessor::transform(const Table& table) const {
  std::vector<Input> inputs;
  std::vector<std::string> warnings;
  int64_t width = 0;
  for (const FittedColumn& fitted : fitted_->columns) {
    if (fitted.is_identifier) continue;
    const Column column =
        column_named("transform needs every column of the fit", table, fitted.name);
    inputs.push_back(make_input("transform", fitted, column, warnings));
    width += fitted.width() + (fitted.has_indicator ? 1 : 0);
    if (auto warning = unseen_warning(inputs.back())) warnings.push_back(std::move(*warning));
  }
  Tensor matrix = encoded("transform", inputs, {table.num_rows(), width}, fitted_->dtype);
  const std::lock_guard lock(fitted_->mutex);
  fitted_->transform_warnings = std::move(warnings);
  return matrix;
}

Tensor Preprocessor::transform_target(const Table& table) const {
  constexpr const char* op = "transform_target";
  if (!fitted_->target) fail("{}: no target was fitted; name one in the `target` option", op);
  const FittedColumn& target = *fitted_->target;
  std::vector<std::string> warnings;
  const Input input = make_input(op, target, column_named(op, table, target.name), warnings);
  int64_t missing = 0;
  for (int64_t row = 0, rows = table.num_rows(); row < rows; ++row)
    missing += input.is_missing(row);
  if (missing > 0) {
    fail("{}: {} rows lack {}, and a target is never imputed; leave them out, as dropna does", op,
         missing, shown(target.name));
  }
  if (!target.categorical) return encoded(op, {input}, {table.num_rows()}, fitted_->dtype);

  const Tensor classes = detail::allocate(op, {table.num_rows()}, int64, Device::cpu());
  auto* const values = detail::wait_for(classes).as<int64_t>();
  for (int64_t row = 0; row < input.column.size(); ++row) {
    if ((values[row] = input.level_at(row)) != unseen) continue;
    fail("{}: row {} has the class {}, which the fit did not see; fit on rows of every class", op,
         row, shown(input.column.text(row)));
  }
  return classes.to(default_device());
}

}  // namespace spool
