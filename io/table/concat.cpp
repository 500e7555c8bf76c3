#include <spool/io/table/column_data.h>
#include <spool/io/table/table.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>

namespace spool {

using namespace detail;
using namespace detail::io;

namespace {

std::optional<int64_t> integer_at(const ColumnData& data, int64_t row) {
  return data.is_missing(row) ? std::nullopt : std::optional(data.integers()[row]);
}

/// The type that holds the values of all the parts. One without values fits any type.
ColumnType common_type(const std::vector<Column>& parts) {
  std::optional<ColumnType> common;
  for (const Column& part : parts) {
    if (part.missing_count() == part.size()) continue;
    if (common && (*common == ColumnType::text) == part.is_numeric()) {
      fail("concat: column {} is {} in one table and {} in another; read both with one `types`",
           shown(part.name()), *common, part.type());
    }
    common = std::max(common.value_or(part.type()), part.type());
  }
  return common.value_or(parts.front().type());
}

Column join_rows(const std::vector<Column>& parts) {
  std::vector<int64_t> starts{0};
  std::vector<int32_t> first_codes;
  std::vector<std::string> levels;
  std::string number_error;
  for (const Column& part : parts) {
    starts.push_back(starts.back() + part.size());
    first_codes.push_back(static_cast<int32_t>(levels.size()));
    levels.insert(levels.end(), data_of(part).levels.begin(), data_of(part).levels.end());
    if (number_error.empty()) number_error = data_of(part).number_error;
  }
  // Turns `value_at(data, row in the part, part)` into a function of the row in the whole.
  const auto across = [&](auto missing, auto value_at) {
    return [&, missing, value_at](int64_t row) {
      const int64_t part = std::upper_bound(starts.begin(), starts.end(), row) - starts.begin() - 1;
      const ColumnData& data = data_of(parts[part]);
      row -= starts[part];
      return data.is_missing(row) ? missing : value_at(data, row, part);
    };
  };
  const ColumnType type = common_type(parts);
  ColumnPtr joined;
  if (type == ColumnType::text) {
    const auto code = [&](const ColumnData& data, int64_t row, int64_t part) {
      return first_codes[part] + data.codes()[row];
    };
    joined = make_text(levels, starts.back(), across(detail::missing_code, code));
    joined->number_error = number_error;
  } else if (type == ColumnType::real) {
    const auto real = [](const ColumnData& data, int64_t row, int64_t) { return data.number(row); };
    joined = make_reals(starts.back(), across(double{NAN}, real));
  } else {
    const auto integer = [](const ColumnData& data, int64_t row, int64_t) {
      return integer_at(data, row);
    };
    joined = make_integers(type, starts.back(), across(std::optional<int64_t>(), integer));
  }
  return column_of(parts.front().name(), std::move(joined));
}

}  // namespace

Table concat(const std::vector<Table>& tables, int64_t axis) {
  if (axis != 0 && axis != 1) fail("concat: axis must be 0 (rows) or 1 (columns), not {}", axis);
  if (tables.empty()) fail("concat: there are no tables");
  std::vector<std::string> warnings;
  std::vector<std::vector<Column>> parts;  // of each column of the result
  for (const Table& table : tables) {
    for (std::string& warning : table.warnings()) {
      if (std::find(warnings.begin(), warnings.end(), warning) != warnings.end()) continue;
      warnings.push_back(std::move(warning));
    }
    const std::vector<Column> columns = table.columns();
    if (axis == 1 || &table == &tables.front()) {
      for (const Column& column : columns) parts.push_back({column});
      continue;
    }
    const NameIndex index(table.column_names());
    for (std::vector<Column>& part : parts) {
      part.push_back(columns[index.at("concat", part.front().name())]);
    }
    if (columns.size() != parts.size()) {
      fail("concat: the first table has {} columns and another has {}; select the common ones",
           parts.size(), columns.size());
    }
  }
  std::vector<Column> joined;
  for (const auto& part : parts) joined.push_back(axis == 1 ? part.front() : join_rows(part));
  return Table(std::move(joined), std::move(warnings));
}

}  // namespace spool
