#include <spool/io/table/column_data.h>
#include <spool/io/table/table.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <unordered_set>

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
    const ColumnType type = part.type();
    if (!common || common == type) {
      common = type;
    } else if ((common != ColumnType::text && common != ColumnType::datetime) !=
               part.is_numeric()) {
      fail("concat: column {} is {} in one table and {} in another; read both with one `types`",
           shown(part.name()), *common, type);
    } else {
      common = !part.is_numeric()                                       ? ColumnType::text
               : common == ColumnType::real || type == ColumnType::real ? ColumnType::real
                                                                        : ColumnType::integer;
    }
  }
  return common.value_or(parts.front().type());
}

/// The first part's format, with the warnings of all.
std::shared_ptr<const ColumnSource> join_sources(const std::vector<Column>& parts) {
  std::shared_ptr<ColumnSource> joined;
  std::unordered_set<std::string_view> seen;
  for (const Column& part : parts) {
    const ColumnSource* const source = data_of(part).source.get();
    if (source == nullptr) continue;
    if (!joined) {
      joined = std::make_shared<ColumnSource>(*source);
      joined->warnings.clear();
    }
    // Parts that were read with different marks must not be read again with one.
    if (joined->format.decimal != source->format.decimal) joined->is_decimal_guessed = false;
    std::string& unit = joined->format.unit;
    if (!unit.empty() && !source->format.unit.empty() && unit != source->format.unit) {
      fail("concat: column {} is in {} in one table and in {} in another; convert one with map",
           shown(part.name()), shown(unit), shown(source->format.unit));
    }
    if (unit.empty()) unit = source->format.unit;
    if (joined->error.empty()) joined->error = source->error;
    for (const std::string& warning : source->warnings) {
      if (seen.insert(warning).second) joined->warnings.push_back(warning);
    }
  }
  return joined;
}

void join_spellings(const std::vector<Column>& parts, ColumnData& joined) {
  std::optional<bool> is_utc;
  for (const Column& part : parts) {
    if (part.missing_count() == part.size()) continue;
    if (is_utc.value_or(data_of(part).is_utc) != data_of(part).is_utc) {
      fail("concat: column {} has time zones in one table and none in another; give all or none",
           shown(part.name()));
    }
    is_utc = joined.is_utc = data_of(part).is_utc;
    joined.has_time |= data_of(part).has_time;
  }
  const auto is_typed = [](const Column& part) { return data_of(part).typed.has_value(); };
  if (std::none_of(parts.begin(), parts.end(), is_typed)) return;
  joined.typed.emplace();
  for (const Column& part : parts) {
    const std::optional<TypedCells>& typed = data_of(part).typed;
    for (int64_t row = 0; row < part.size(); ++row) {
      joined.typed->push_back(typed ? (*typed)[row] : std::string_view(part.text(row)));
    }
  }
}

Column join_rows(std::vector<Column> parts) {
  const ColumnType type = common_type(parts);
  if (type == ColumnType::text) std::transform(parts.begin(), parts.end(), parts.begin(), as_text);
  std::vector<int64_t> starts{0};
  std::vector<int32_t> first_codes;
  std::vector<std::string> levels;
  for (const Column& part : parts) {
    starts.push_back(starts.back() + part.size());
    first_codes.push_back(static_cast<int32_t>(levels.size()));
    levels.insert(levels.end(), data_of(part).levels.begin(), data_of(part).levels.end());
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
  ColumnPtr joined;
  if (type == ColumnType::text) {
    const auto code = [&](const ColumnData& data, int64_t row, int64_t part) {
      return first_codes[part] + data.codes()[row];
    };
    joined = make_text(levels, starts.back(), across(detail::missing_code, code));
  } else if (type == ColumnType::real) {
    const auto real = [](const ColumnData& data, int64_t row, int64_t) { return data.number(row); };
    joined = make_reals(starts.back(), across(double{NAN}, real));
  } else {
    const auto integer = [](const ColumnData& data, int64_t row, int64_t) {
      return integer_at(data, row);
    };
    joined = make_integers(type, starts.back(), across(std::optional<int64_t>(), integer));
  }
  if (type != ColumnType::text) join_spellings(parts, *joined);
  joined->source = join_sources(parts);
  return column_of(parts.front().name(), std::move(joined));
}

}  // namespace

Table concat(const std::vector<Table>& tables, int64_t axis) {
  if (axis != 0 && axis != 1) fail("concat: axis must be 0 (rows) or 1 (columns), not {}", axis);
  if (tables.empty()) fail("concat: there are no tables");
  std::vector<std::string> warnings;
  std::unordered_set<std::string_view> seen;
  std::vector<std::vector<Column>> parts;  // of each column of the result
  for (const Table& table : tables) {
    for (std::size_t i = 0; table.warnings_ && i < table.warnings_->size(); ++i) {
      const std::string& warning = (*table.warnings_)[i];
      if (seen.insert(warning).second) warnings.push_back(warning);
    }
    const std::vector<Column> columns = table.columns();
    if (axis == 1 || &table == &tables.front()) {
      for (const Column& column : columns) parts.push_back({column});
      continue;
    }
    for (std::vector<Column>& part : parts) {
      part.push_back(columns[table.position_of("concat", part.front().name())]);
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
