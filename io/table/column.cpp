#include <spool/io/table/column_data.h>
#include <spool/io/table/table.h>
#include <spool/io/text.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <ostream>

namespace spool {

using namespace detail::io;
using detail::ColumnData;
using detail::data_of;
using detail::fail;
using detail::missing_code;

namespace {

int64_t checked_row(const Column& column, int64_t row) {
  if (row < -column.size() || row >= column.size()) {
    fail("Column: {} has {} rows, so there is no row {}", shown(column.name()), column.size(), row);
  }
  return row < 0 ? row + column.size() : row;
}

const ColumnData& numeric(const char* op, const Column& column) {
  if (column.is_numeric()) return data_of(column);
  const std::string& number_error = data_of(column).number_error;
  fail("{}: column {} is text, not numbers; {}", op, shown(column.name()),
       number_error.empty() ? "see its categories(), or encode it with a Preprocessor"
                            : number_error);
}

const ColumnData& textual(const char* op, const Column& column) {
  if (!column.is_numeric()) return data_of(column);
  fail("{}: column {} is {}, not text; name it in read_csv's `types` option to read it as text", op,
       shown(column.name()), column.type());
}

/// The mean of `term(x)` over the values that are present. Summing in blocks keeps the error small.
template <class Term>
double mean_of(const ColumnData& data, const Term& term) {
  constexpr int64_t block = 1024;
  double total = 0;
  for (int64_t begin = 0; begin < data.size; begin += block) {
    double part = 0;
    for (int64_t row = begin; row < std::min(begin + block, data.size); ++row) {
      const double x = data.number(row);
      part += std::isnan(x) ? 0 : term(x);
    }
    total += part;
  }
  return data.size > data.missing ? total / static_cast<double>(data.size - data.missing) : NAN;
}

template <class Predicate>
Tensor mask_of(const char* op, int64_t size, const Predicate& holds) {
  const Tensor mask = detail::allocate(op, {size}, bool_, Device::cpu());
  bool* const values = detail::wait_for(mask).as<bool>();
  for (int64_t row = 0; row < size; ++row) values[row] = holds(row);
  return mask.to(default_device());
}

bool is_int64(double x) { return x == std::floor(x) && x >= -0x1p63 && x < 0x1p63; }

}  // namespace

std::string to_string(ColumnType type) {
  constexpr const char* names[] = {"boolean", "integer", "real", "text"};
  return names[static_cast<int>(type)];
}

std::ostream& operator<<(std::ostream& stream, ColumnType type) {
  return stream << to_string(type);
}

Column::Column(std::string name, const Tensor& values) : name_(std::move(name)) {
  if (values.ndim() != 1) {
    fail("Column: {} needs a tensor of one axis, not of shape {}", shown(name_), values.shape());
  }
  if (values.is_floating_point()) {
    const std::vector<double> reals = values.to_vector<double>();
    data_ = make_reals(values.numel(), [&](int64_t row) { return reals[row]; });
  } else {
    const std::vector<int64_t> integers = values.to_vector<int64_t>();
    data_ = make_integers(values.dtype() == bool_ ? ColumnType::boolean : ColumnType::integer,
                          values.numel(), [&](int64_t row) { return integers[row]; });
  }
}

Column::Column(std::string name, const std::vector<std::string>& values) : name_(std::move(name)) {
  data_ = make_text(values, std::ssize(values), [&](int64_t row) {
    if (!is_valid_text(values[row])) {
      fail("Column: row {} of {} is {}, which is not UTF-8 text; convert it first", row,
           shown(name_), shown(values[row]));
    }
    return values[row].empty() ? missing_code : static_cast<int32_t>(row);
  });
}

Column Column::rename(std::string name) const {
  Column renamed = *this;
  renamed.name_ = std::move(name);
  return renamed;
}

ColumnType Column::type() const { return data_->type; }
int64_t Column::size() const { return data_->size; }
int64_t Column::missing_count() const { return data_->missing; }

bool Column::is_missing(int64_t row) const { return data_->is_missing(checked_row(*this, row)); }

double Column::number(int64_t row) const {
  return numeric("number", *this).number(checked_row(*this, row));
}

int64_t Column::integer(int64_t row) const {
  const double x = numeric("integer", *this).number(checked_row(*this, row));
  if (std::isnan(x) || (type() == ColumnType::real && !is_int64(x))) {
    fail("integer: row {} of column {} is {}; use number(row)", row, shown(name_),
         std::isnan(x) ? "missing" : text(row));
  }
  return type() == ColumnType::real ? static_cast<int64_t>(x)
                                    : data_->integers()[checked_row(*this, row)];
}

std::string Column::text(int64_t row) const {
  row = checked_row(*this, row);
  if (data_->is_missing(row)) return "";
  switch (type()) {
    case ColumnType::boolean:
      return data_->integers()[row] != 0 ? "True" : "False";
    case ColumnType::integer:
      return std::to_string(data_->integers()[row]);
    case ColumnType::real:
      return real_to_text(data_->reals()[row]);
    default:
      return data_->levels[data_->codes()[row]];
  }
}

double Column::mean() const {
  return mean_of(numeric("mean", *this), [](double x) { return x; });
}

double Column::std() const {
  const auto count = static_cast<double>(numeric("std", *this).size - missing_count());
  if (count < 2) return NAN;
  const double center = mean();
  const double variance = mean_of(*data_, [&](double x) { return (x - center) * (x - center); });
  return std::sqrt(variance * count / (count - 1));
}

double Column::median() const {
  const ColumnData& data = numeric("median", *this);
  std::vector<double> values;
  values.reserve(size() - missing_count());
  for (int64_t row = 0; row < data.size; ++row) {
    if (!data.is_missing(row)) values.push_back(data.number(row));
  }
  if (values.empty()) return NAN;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  if (values.size() % 2 == 1) return *middle;
  return *std::max_element(values.begin(), middle) / 2 + *middle / 2;
}

double Column::min() const {
  const ColumnData& data = numeric("min", *this);
  double least = INFINITY;
  for (int64_t row = 0; row < data.size; ++row) least = std::min(least, data.number(row));
  return data.size > data.missing ? least : NAN;
}

double Column::max() const {
  const ColumnData& data = numeric("max", *this);
  double most = -INFINITY;
  for (int64_t row = 0; row < data.size; ++row) most = std::max(most, data.number(row));
  return data.size > data.missing ? most : NAN;
}

std::vector<std::string> Column::categories() const { return textual("categories", *this).levels; }

Tensor Column::to_tensor(const TensorOptions& options) const {
  const Tensor matrix = Table({*this}).to_tensor({options.dtype, options.device});
  const Tensor values = matrix.reshape({size()}).detach();
  return options.requires_grad ? values.requires_grad_() : values;
}

Tensor Column::isna() const {
  return mask_of("isna", size(), [&](int64_t row) { return data_->is_missing(row); });
}

Tensor Column::eq(const std::string& value) const {
  const std::vector<std::string>& levels = textual("eq", *this).levels;
  const int64_t code = std::find(levels.begin(), levels.end(), value) - levels.begin();
  return mask_of("eq", size(), [&](int64_t row) { return data_->codes()[row] == code; });
}

Column Column::fillna(const FillValue& value) const {
  if (missing_count() == 0) return *this;
  const ColumnData& old = *data_;
  // A column without values has no type of its own to keep.
  const bool is_blank = old.missing == old.size;
  if (value.text.has_value() == is_numeric() && !is_blank) {
    fail("fillna: column {} is {}, so fill it with {}", shown(name_), type(),
         is_numeric() ? "a number" : "a text");
  }
  if (value.text) {
    if (value.text->empty() || !is_valid_text(*value.text)) {
      fail("fillna: {} is empty or is not UTF-8; fill with another text", shown(*value.text));
    }
    std::vector<std::string> levels = old.levels;
    levels.push_back(*value.text);
    ColumnPtr filled = make_text(levels, size(), [&](int64_t row) {
      return old.is_missing(row) ? static_cast<int32_t>(levels.size() - 1) : old.codes()[row];
    });
    filled->number_error = old.number_error;
    return {name_, std::move(filled)};
  }
  const double fill = value.number;
  if (is_blank || type() == ColumnType::real || !is_int64(fill)) {
    return {name_, make_reals(size(), [&](int64_t row) {
              return old.is_missing(row) ? fill : old.number(row);
            })};
  }
  const ColumnType kept = fill == 0 || fill == 1 ? type() : ColumnType::integer;
  return {name_, make_integers(kept, size(), [&](int64_t row) {
            return old.is_missing(row) ? static_cast<int64_t>(fill) : old.integers()[row];
          })};
}

}  // namespace spool
