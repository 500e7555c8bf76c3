#include <spool/io/table/column_data.h>
#include <spool/io/table/column_list.h>
#include <spool/io/table/dates.h>
#include <spool/io/table/table.h>
#include <spool/io/text.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <numeric>
#include <unordered_set>

namespace spool {

using namespace detail;
using namespace detail::io;

namespace {

void check_column(const Column& column, const Column& first) {
  if (column.size() != first.size()) {
    fail("Table: column {} has {} rows, but {} has {}", shown(column.name()), column.size(),
         shown(first.name()), first.size());
  }
  if (!is_valid_text(column.name())) {
    fail("Table: the name {} is not UTF-8 text; rename the column", shown(column.name()));
  }
}

}  // namespace

Table::Table(std::vector<Column> columns, std::vector<std::string> warnings)
    : columns_(std::make_shared<ColumnList>(columns)),
      warnings_(std::make_shared<std::vector<std::string>>(std::move(warnings))) {
  for (const Column& column : columns) check_column(column, columns.front());
}

const ColumnList& Table::list() const {
  static const ColumnList none{std::vector<Column>()};
  return columns_ ? *columns_ : none;
}

std::size_t Table::position_of(const char* op, const std::string& name) const {
  const std::optional<std::size_t> position = list().find(name);
  return position ? *position : NameIndex(column_names()).at(op, name);
}

Table Table::with_list(ColumnList columns) const {
  Table table;
  table.columns_ = std::make_shared<ColumnList>(std::move(columns));
  table.warnings_ = warnings_;
  return table;
}

int64_t Table::num_rows() const { return list().size() == 0 ? 0 : list()[0].size(); }
int64_t Table::num_columns() const { return static_cast<int64_t>(list().size()); }
std::vector<Column> Table::columns() const { return list().to_vector(); }

std::vector<std::string> Table::column_names() const {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < list().size(); ++i) names.push_back(list()[i].name());
  return names;
}

std::vector<std::string> Table::warnings() const {
  std::vector<std::string> all;
  std::unordered_set<std::string_view> seen;
  const auto add = [&](const std::vector<std::string>& warnings) {
    for (const std::string& warning : warnings) {
      if (seen.insert(warning).second) all.push_back(warning);
    }
  };
  if (warnings_) add(*warnings_);
  for (std::size_t i = 0; i < list().size(); ++i) {
    if (const auto& source = data_of(list()[i]).source) add(source->warnings);
  }
  return all;
}

bool Table::contains(const std::string& name) const { return list().find(name).has_value(); }

Column Table::operator[](const std::string& name) const {
  return list()[position_of("Table", name)];
}

Table Table::select(const std::vector<std::string>& names) const {
  std::vector<Column> selected;
  for (const std::string& name : names) selected.push_back(list()[position_of("select", name)]);
  return with_list(ColumnList(selected));
}

Table Table::drop(const std::vector<std::string>& names) const {
  std::vector<bool> is_dropped(list().size());
  for (const std::string& name : names) is_dropped[position_of("drop", name)] = true;
  std::vector<Column> kept;
  for (std::size_t i = 0; i < list().size(); ++i) {
    if (!is_dropped[i]) kept.push_back(list()[i]);
  }
  return with_list(ColumnList(kept));
}

Table Table::with_column(const Column& column) const {
  if (num_columns() == 0) {
    check_column(column, column);
    return with_list(ColumnList({column}));
  }
  const bool replaces_all = num_columns() == 1 && list()[0].name() == column.name();
  check_column(column, replaces_all ? column : list()[0]);
  return with_list(list().with(column));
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
  const int64_t count = num_rows();
  for (int64_t& row : wrapped) {
    if (row < -count || row >= count) {
      fail("take: the table has {} rows, so there is no row {}", count, row);
    }
    if (row < 0) row += count;
  }
  std::vector<Column> taken = columns();
  for (Column& column : taken) column = take_rows(column, wrapped);
  return with_list(list().with_values(taken));
}

Table Table::take(const Tensor& rows) const {
  const detail::CalledOp called("take");
  if (rows.ndim() != 1 || detail::is_differentiable(rows.dtype()) || rows.dtype() == bool_) {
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
  for (int64_t row = 0; row < std::ssize(is_kept); ++row) {
    if (is_kept[row] != 0) rows.push_back(row);
  }
  return take(rows);
}

Table Table::dropna(const DropnaOptions& options) const {
  const Table looked_at = options.subset.empty() ? *this : select(options.subset);
  if (options.axis == 1) {
    std::vector<std::string> sparse;
    for (const Column& column : looked_at.columns()) {
      if (num_rows() - column.missing_count() < options.thresh.value_or(num_rows())) {
        sparse.push_back(column.name());
      }
    }
    return drop(sparse);
  }
  if (options.axis != 0) fail("dropna: axis must be 0 (rows) or 1 (columns), not {}", options.axis);
  std::vector<int64_t> present(num_rows(), looked_at.num_columns());
  for (const Column& column : looked_at.columns()) {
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
  const bool is_date = value.text && parse_date(*value.text);
  std::vector<Column> filled = columns();
  for (Column& column : filled) {
    if (column.type() == ColumnType::datetime && !is_date) continue;
    if (value.text.has_value() != column.is_numeric()) column = column.fillna(value);
  }
  return with_list(list().with_values(filled));
}

Table Table::fillna(const std::string& name, const FillValue& value) const {
  return with_column((*this)[name].fillna(value));
}

Table Table::describe() const {
  std::vector<std::string> types;
  for (const Column& column : columns()) types.push_back(to_string(column.type()));
  std::vector<Column> summary{{"column", column_names()}, {"type", types}};
  const auto add_count = [&](const char* name, std::optional<int64_t> (*count)(const Column&)) {
    const auto count_at = [&](int64_t i) { return count(list()[i]); };
    summary.push_back(column_of(name, make_integers(ColumnType::integer, num_columns(), count_at)));
  };
  add_count("count", [](const Column& c) { return std::optional(c.size() - c.missing_count()); });
  add_count("missing", [](const Column& c) { return std::optional(c.missing_count()); });
  add_count("levels", [](const Column& c) {
    return c.type() != ColumnType::text ? std::nullopt
                                        : std::optional<int64_t>(data_of(c).levels.size());
  });
  const auto add_statistic = [&](const char* name, double (Column::*statistic)() const) {
    const auto value_at = [&](int64_t i) {
      return list()[i].is_numeric() ? (list()[i].*statistic)() : NAN;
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

}  // namespace spool
