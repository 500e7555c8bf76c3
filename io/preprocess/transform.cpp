#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/preprocess/fitted.h>
#include <spool/io/table/cell_values.h>
#include <spool/io/table/column_data.h>
#include <spool/io/text.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <unordered_map>

namespace spool {

using namespace detail;
using namespace detail::io;

namespace {

constexpr int32_t unseen = -2;

/// One spelling for each number or boolean, or else empty.
std::string canonical(std::string_view text) {
  if (const auto flag = parse_boolean(text)) return *flag ? "True" : "False";
  const std::optional<Number> number = parse_any_number(text);
  if (!number) return "";
  const bool is_exact = number->integer && std::abs(number->value) >= 0x1p53;
  return is_exact ? std::to_string(*number->integer) : real_to_text(number->value + 0.0);
}

/// A numeric column with a level for each distinct value.
Column as_levels(const Column& column) {
  const ColumnData& data = data_of(column);
  std::vector<std::string> levels;
  std::unordered_map<int64_t, int32_t> code_of_bits;
  std::vector<int32_t> codes(data.size, missing_code);
  for (int64_t row = 0; row < data.size; ++row) {
    if (data.is_missing(row)) continue;
    const int64_t bits = data.type == ColumnType::real ? std::bit_cast<int64_t>(data.reals()[row])
                                                       : data.integers()[row];
    const auto [entry, is_new] = code_of_bits.try_emplace(bits, levels.size());
    if (is_new) levels.push_back(column.text(row));
    codes[row] = entry->second;
  }
  return column_of(column.name(),
                   make_text(levels, data.size, [&](int64_t row) { return codes[row]; }));
}

/// A table's column, made ready to be encoded as `fitted` says.
struct Input {
  Input(const char* op, const FittedColumn& fitted_column, const Column& given)
      : fitted(fitted_column), column(given) {
    if (fitted.categorical) {
      match_levels();
    } else if (!column.is_numeric()) {
      read_as_numbers(op);
    }
  }

  const FittedColumn& fitted;
  Column column;
  /// For each level of `column`, the fitted one or `unseen`.
  std::vector<int32_t> fitted_levels;

  int32_t level_at(int64_t row) const {
    const int32_t code = data_of(column).codes()[row];
    return code == missing_code ? missing_code : fitted_levels[code];
  }

 private:
  /// A later file may have only those levels that are numbers, and so be read as numbers.
  void match_levels() {
    const bool by_value = column.is_numeric() || fitted.type != ColumnType::text;
    if (column.is_numeric()) column = as_levels(column);
    const auto key = [&](const std::string& level) { return by_value ? canonical(level) : level; };
    std::unordered_map<std::string, int32_t> known;
    for (int32_t i = 0; i < std::ssize(fitted.levels); ++i) known.emplace(key(fitted.levels[i]), i);
    known.erase("");
    for (const std::string& level : data_of(column).levels) {
      const auto match = known.find(key(level));
      fitted_levels.push_back(match != known.end() ? match->second : unseen);
    }
  }

  /// A column that was fitted as numbers may now be text only if all of it is markers such as "?".
  void read_as_numbers(const char* op) {
    check_not_malformed_numbers(op, column);
    for (const std::string& level : data_of(column).levels) {
      if (is_marker_among_numbers(level)) continue;
      fail(
          "{}: column {} was fitted as numbers but now has the text {}; correct it, or list it in "
          "read_csv's `na_values` option",
          op, shown(column.name()), shown(level));
    }
    column = column_of(column.name(), make_reals(column.size(), [](int64_t) { return NAN; }));
  }
};

/// Writes the column's features for some rows, into a matrix of zeros with `width` columns.
template <class T>
void encode(const char* op, const Input& input, T* first, int64_t width, int64_t begin,
            int64_t end) {
  const FittedColumn& fitted = input.fitted;
  const ColumnData& data = data_of(input.column);
  if (!fitted.categorical) {
    const double fill = fitted.fill;
    const double center = fitted.center;
    const double scale = fitted.scale;
    for (int64_t row = begin; row < end; ++row) {
      const double x = data.number(row);
      const T feature = first[row * width] = static_cast<T>(((x == x ? x : fill) - center) / scale);
      if (std::isinf(feature)) [[unlikely]] {
        fail(
            "{}: row {} of column {} is {}, which is infinite in {}; list it in read_csv's "
            "`na_values` option, or filter the row",
            op, row, shown(fitted.name), x == x ? x : fill, dtype_of<T>);
      }
    }
    return;
  }
  const auto extra_level = static_cast<int32_t>(fitted.levels.size());
  const int32_t fill = fitted.fill_level.value_or(extra_level);
  for (int64_t row = begin; row < end; ++row) {
    int32_t level = input.level_at(row);
    if (level == missing_code) level = fill;
    if (fitted.categorical == Categorical::codes) {
      first[row * width] = static_cast<T>(level == unseen ? extra_level : level);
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
        encode(op, input, first, width, begin, end);
        first += input.fitted.width();
      }
      for (const Input& input : inputs) {
        if (!input.fitted.has_indicator) continue;
        for (int64_t row = begin; row < end; ++row) {
          first[row * width] = data_of(input.column).is_missing(row);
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

std::optional<std::string> unseen_warning(const Input& input) {
  const std::vector<int32_t>& levels = input.fitted_levels;
  const int64_t count = std::count(levels.begin(), levels.end(), unseen);
  if (count == 0) return {};
  const int64_t first = std::find(levels.begin(), levels.end(), unseen) - levels.begin();
  return fmt::format(
      "column {} has {}{}, which the fit did not see, so it is encoded as {}",
      shown(input.fitted.name), shown(data_of(input.column).levels[first]),
      count > 1 ? fmt::format(" and {} more", count - 1) : "",
      input.fitted.categorical == Categorical::one_hot ? "all zeros" : "the code after the last");
}

}  // namespace

Tensor Preprocessor::transform(const Table& table) const {
  const std::vector<Column> columns = table.columns();
  const NameIndex index(table.column_names());
  std::vector<Input> inputs;
  std::vector<std::string> warnings;
  int64_t width = 0;
  for (const FittedColumn& fitted : fitted_->columns) {
    const std::size_t position = index.at("transform needs every column of the fit", fitted.name);
    inputs.emplace_back("transform", fitted, columns[position]);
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
  const Input input(op, target,
                    table.columns()[NameIndex(table.column_names()).at(op, target.name)]);
  if (const int64_t missing = input.column.missing_count(); missing > 0) {
    fail(
        "{0}: {1} rows lack {2}, and a target is never imputed; leave them out with "
        "dropna({{.subset = {{{2}}}}})",
        op, missing, shown(target.name));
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
