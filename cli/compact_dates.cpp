#include "cli/compact_dates.h"

#include <fmt/format.h>

namespace spool::cli {

Table read_with_compact_dates(const Input& input, const CsvOptions& options,
                              const std::string& target) {
  const Table table = input.table(options);
  std::vector<Column> columns = table.columns();
  std::vector<std::string> warnings = table.warnings();
  for (Column& column : columns) {
    const bool may_hold_dates = column.type() == ColumnType::integer &&
                                column.min() >= 1900'01'01 && column.max() <= 2100'12'31;
    if (!may_hold_dates || column.name() == target) continue;
    CsvOptions as_dates = options;
    as_dates.columns = {column.name()};
    as_dates.date_format = "%Y%m%d";
    const Column dates = input.table(as_dates)[column.name()];
    if (dates.type() != ColumnType::datetime) continue;
    warnings.push_back(fmt::format(
        "column \"{}\" was read as dates; name it in `number` if it holds amounts", column.name()));
    column = dates;
  }
  return Table(columns, warnings);
}

}  // namespace spool::cli
