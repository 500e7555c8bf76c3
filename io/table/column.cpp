#include <spool/io/table/column_data.h>
#include <spool/io/table/dates.h>
#include <spool/io/table/table.h>
#include <spool/io/text.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/real_view.h>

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
  if (column.type() == ColumnType::datetime) {
    fail("{}: column {} is datetime, not numbers; take a part such as year(), or timestamp()", op,
         shown(column.name()));
  }
  const std::string error = data_of(column).error();
  fail("{}: column {} is text, not numbers; {}", op, shown(column.name()),
       error.empty() ? "see its categories(), or encode it with a Preprocessor" : error);
}

Column textual(const char* op, const Column& column) {
  if (!column.is_numeric()) return as_text(column);
  fail("{}: column {} is {}, not text; name it in read_csv's `types` option to read it as text", op,
       shown(column.name()), column.type());
}

const ColumnData& dates(const char* op, const Column& column) {
  if (column.type() == ColumnType::datetime) return data_of(column);
  const std::string error = data_of(column).error();
  fail("{}: column {} is {}, not datetime; {}", op, shown(column.name()), column.type(),
       error.empty() ? "name it in read_csv's `types` option, or give its `date_format`" : error);
}

Column part_of_dates(const char* op, const Column& column, int64_t (*part)(const CivilTime&)) {
  const ColumnData& data = dates(op, column);
  const auto part_at = [&](int64_t row) -> std::optional<int64_t> {
    if (data.is_missing(row)) return {};
    return part(CivilTime(data.integers()[row]));
  };
  return detail::column_of(column.name(), make_integers(ColumnType::integer, data.size, part_at));
}

/// `date` is what `text` spells.
ColumnPtr fill_dates(const ColumnData& old, const SpelledDate& date, const std::string& text) {
  ColumnPtr filled = make_integers(ColumnType::datetime, old.size, [&](int64_t row) {
    return old.is_missing(row) ? date.instant(false) : old.integers()[row];
  });
  filled->has_time = old.has_time || date.has_time;
  filled->is_utc = old.is_utc;
  if (!old.typed) return filled;
  filled->typed.emplace();
  for (int64_t row = 0; row < old.size; ++row) {
    filled->typed->push_back(old.is_missing(row) ? text : (*old.typed)[row]);
  }
  return filled;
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
  constexpr const char* names[] = {"boolean", "integer", "real", "text", "datetime"};
  return names[static_cast<int>(type)];
}

std::ostream& operator<<(std::ostream& stream, ColumnType type) {
  return stream << to_string(type);
}

Column::Column(std::string name, const Tensor& values) : name_(std::move(name)) {
  if (values.ndim() != 1) {
    fail("Column: {} needs a tensor of one axis, not of shape {}", shown(name_), values.shape());
  }
  detail::check_not_complex("Column", values.dtype());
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
    case ColumnType::datetime:
      return instant_to_text(data_->integers()[row], data_->has_time, data_->is_utc);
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

std::vector<std::string> Column::categories() const {
  return data_of(textual("categories", *this)).levels;
}

Column Column::year() const {
  return part_of_dates("year", *this, [](const CivilTime& t) -> int64_t { return t.year; });
}
Column Column::month() const {
  return part_of_dates("month", *this, [](const CivilTime& t) -> int64_t { return t.month; });
}
Column Column::day() const {
  return part_of_dates("day", *this, [](const CivilTime& t) -> int64_t { return t.day; });
}
Column Column::dayofyear() const {
  return part_of_dates("dayofyear", *this,
                       [](const CivilTime& t) -> int64_t { return t.dayofyear; });
}
Column Column::weekday() const {
  return part_of_dates("weekday", *this, [](const CivilTime& t) -> int64_t { return t.weekday; });
}
Column Column::hour() const {
  return part_of_dates("hour", *this,
                       [](const CivilTime& t) { return t.time / microseconds_per_hour; });
}
Column Column::minute() const {
  return part_of_dates("minute", *this,
                       [](const CivilTime& t) { return t.time / microseconds_per_minute % 60; });
}
Column Column::second() const {
  return part_of_dates("second", *this,
                       [](const CivilTime& t) { return t.time / microseconds_per_second % 60; });
}

Column Column::timestamp() const {
  const ColumnData& data = dates("timestamp", *this);
  return {name_, make_reals(size(), [&](int64_t row) { return data.number(row) / 1e6; })};
}

Column Column::with_values(const std::vector<std::optional<bool>>& values) const {
  const auto value_at = [&](int64_t row) { return std::optional<int64_t>(values[row]); };
  return {name_, make_integers(ColumnType::boolean, size(), value_at)};
}

Column Column::with_values(const std::vector<std::optional<int64_t>>& values) const {
  const auto value_at = [&](int64_t row) { return values[row]; };
  return {name_, make_integers(ColumnType::integer, size(), value_at)};
}

Column Column::with_values(const std::vector<std::optional<double>>& values) const {
  return {name_, make_reals(size(), [&](int64_t row) { return values[row].value_or(NAN); })};
}

Column Column::with_values(const std::vector<std::optional<std::string>>& values) const {
  std::vector<std::string> texts;
  for (const std::optional<std::string>& value : values) texts.push_back(value.value_or(""));
  return {name_, texts};
}

Tensor Column::to_tensor(const TensorOptions& options) const {
  const Tensor matrix = Table({*this}).to_tensor({options.dtype, options.device});
  const Tensor values = matrix.reshape({size()}).detach();
  return options.requires_grad ? values.requires_grad_() : values;
}

Tensor Column::isna() const {
  return mask_of("isna", size(), [&](int64_t row) { return data_->is_missing(row); });
}

Tensor Column::eq(const std::string& value) const {
  if (const auto date = parse_date(value); date && type() == ColumnType::datetime) {
    const auto instant = date->instant(data_->source && data_->source->format.dayfirst == true);
    return mask_of("eq", size(), [&](int64_t row) { return data_->integers()[row] == instant; });
  }
  const Column texts = textual("eq", *this);
  const ColumnData& data = data_of(texts);
  const int64_t code =
      std::find(data.levels.begin(), data.levels.end(), value) - data.levels.begin();
  return mask_of("eq", size(), [&](int64_t row) { return data.codes()[row] == code; });
}

Column Column::fillna(const FillValue& value) const {
  if (missing_count() == 0) return *this;
  const ColumnData& old = *data_;
  const auto filled_as = [&](ColumnPtr filled) {
    filled->source = old.source;
    return Column(name_, std::move(filled));
  };
  // A column without values has no type of its own to keep.
  const bool is_blank = old.missing == old.size;
  if (value.text.has_value() == is_numeric() && !is_blank) {
    fail("fillna: column {} is {}, so fill it with {}", shown(name_), type(),
         is_numeric()                 ? "a number"
         : type() == ColumnType::text ? "a text"
                                      : "a date as text");
  }
  if (value.text) {
    if (value.text->empty() || !is_valid_text(*value.text)) {
      fail("fillna: {} is empty or is not UTF-8; fill with another text", shown(*value.text));
    }
    if (type() == ColumnType::datetime) {
      const std::optional<SpelledDate> date = parse_date(*value.text);
      if (!date || !date->is_valid()) return as_text(*this).fillna(value);
      if (date->has_open_order) {
        fail("fillna: {} could have its day or its month first; write it as year-month-day",
             shown(*value.text));
      }
      return filled_as(fill_dates(old, *date, *value.text));
    }
    std::vector<std::string> levels = old.levels;
    levels.push_back(*value.text);
    return filled_as(make_text(levels, size(), [&](int64_t row) {
      return old.is_missing(row) ? static_cast<int32_t>(levels.size() - 1) : old.codes()[row];
    }));
  }
  const double fill = value.number;
  if (is_blank || type() == ColumnType::real || !is_int64(fill)) {
    return filled_as(make_reals(
        size(), [&](int64_t row) { return old.is_missing(row) ? fill : old.number(row); }));
  }
  const ColumnType kept = fill == 0 || fill == 1 ? type() : ColumnType::integer;
  return filled_as(make_integers(kept, size(), [&](int64_t row) {
    return old.is_missing(row) ? static_cast<int64_t>(fill) : old.integers()[row];
  }));
}

}  // namespace spool
