#include "cli/preprocessing.h"

#include <fmt/format.h>

#include <map>

namespace spool::cli {
namespace {

/// For a feature that is no column of the table: a part of a date, or a flag for missing values.
Role role_of_derived(std::string_view name) {
  if (name.ends_with("_trend")) return Role::trend;
  if (name.ends_with("_year_cycle_sin") || name.ends_with("_year_cycle_cos")) return Role::season;
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  return stem.ends_with("_month_") ? Role::month : Role::number;
}

}  // namespace

Preprocessor fit_preprocessor(const Table& table, const std::string& target,
                              PreprocessorOptions options) {
  options.target = target;
  options.dtype = float64;
  options.missing_indicators = true;
  // A one-hot matrix of many rows and levels would fill the memory.
  options.categorical = Categorical::codes;
  // Missing text would otherwise share its code with unseen levels. Numbers still get their mean.
  options.impute = Impute::constant;
  options.fill_value = "(missing)";
  Preprocessor preprocessor = Preprocessor::fit(table, options);
  if (preprocessor.feature_names().empty()) {
    throw Error(fmt::format("there is no column to predict '{}' from{}", target,
                            table.num_columns() > 1 ? " but identifiers; --keep uses one" : ""));
  }
  return preprocessor;
}

Examples examples_of(const Preprocessor& preprocessor, const Table& table, const Tensor& y,
                     int64_t classes) {
  std::map<std::string, Role> role_of_column;
  for (const Column& column : table.columns()) {
    const bool has_gaps = column.missing_count() > 0;
    const bool is_category =
        column.type() == ColumnType::text || (column.type() == ColumnType::boolean && has_gaps);
    role_of_column[column.name()] = is_category ? Role::category : Role::number;
  }
  std::vector<Role> roles;
  for (const std::string& name : preprocessor.feature_names()) {
    roles.push_back(role_of_column.contains(name) ? role_of_column[name] : role_of_derived(name));
  }
  return {preprocessor.transform(table), roles, y, classes};
}

Table decisions_of(const Preprocessor& preprocessor) {
  const Table all = preprocessor.describe();
  const Column use = all["encoding"].map([](const std::string& encoding) -> std::string {
    if (encoding == "as it is") return "a number";
    return encoding.starts_with("codes") ? "a category" + encoding.substr(5) : encoding;
  });
  return Table({all["column"], all["type"], all["missing"], all["fill"], use.rename("becomes")});
}

bool has_numbered_columns(const Table& table) {
  const std::vector<std::string> names = table.column_names();
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] != std::to_string(i)) return false;
  }
  return true;
}

}  // namespace spool::cli
