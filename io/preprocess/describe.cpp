// What a Preprocessor tells about itself.

#include <spool/io/preprocess/fitted.h>
#include <spool/io/table/column_data.h>
#include <spool/io/table/dates.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <ostream>

namespace spool {

using namespace detail::io;
using detail::FittedColumn;

namespace {

/// Such as "-1700000000".
std::string offset_of(const FittedColumn& column) { return fmt::format("{:+}", -column.center); }

void add_names(const FittedColumn& column, std::vector<std::string>& names) {
  const auto add = [&](const std::string& suffix) { names.push_back(column.name + '_' + suffix); };
  if (column.is_identifier) return;
  if (column.categorical == Categorical::one_hot) {
    for (const std::string& level : column.levels) add(level);
    if (!column.fill_level) add("nan");
    if (column.pooled > 0) add("infrequent");
  } else if (column.type == ColumnType::datetime) {
    for (const std::string& suffix : feature_suffixes(column.date_features)) add(suffix);
  } else {
    names.push_back(column.has_offset ? column.name + offset_of(column) : column.name);
  }
}

std::string fill_of(const FittedColumn& column) {
  if (column.is_identifier) return "";
  if (column.categorical) {
    return column.fill_level ? column.levels[*column.fill_level] : "a level of its own";
  }
  if (column.type != ColumnType::datetime) return fmt::format("{:.7g}", column.fill);
  return instant_to_text(static_cast<int64_t>(std::clamp(column.fill, -3e17, 3e17)), false, false);
}

std::string encoding_of(const FittedColumn& column) {
  if (column.is_identifier) return "left out as an identifier";
  if (column.categorical) {
    const char* const kind = column.categorical == Categorical::one_hot ? "one-hot" : "codes";
    return column.pooled > 0 ? fmt::format("{}, {} rare levels pooled", kind, column.pooled) : kind;
  }
  if (column.type == ColumnType::datetime) {
    std::string features;
    for (const DateFeature feature : column.date_features) {
      features.append(features.empty() ? "" : ", ").append(name_of(feature));
    }
    return features;
  }
  if (column.has_offset) return "offset " + offset_of(column);
  return column.center != 0 || column.scale != 1 ? "standardized" : "as it is";
}

}  // namespace

std::vector<std::string> Preprocessor::feature_names() const {
  std::vector<std::string> names;
  for (const FittedColumn& column : fitted_->columns) add_names(column, names);
  for (const FittedColumn& column : fitted_->columns) {
    if (column.has_indicator) names.push_back(column.name + "_missing");
  }
  return names;
}

std::vector<std::string> Preprocessor::class_names() const {
  return fitted_->target ? fitted_->target->levels : std::vector<std::string>();
}

int64_t Preprocessor::dropped_rows() const { return fitted_->dropped_rows; }

Table Preprocessor::describe() const {
  const std::vector<FittedColumn>& columns = fitted_->columns;
  const auto texts = [&](const char* name, std::string (*text_of)(const FittedColumn&)) {
    std::vector<std::string> values;
    for (const FittedColumn& column : columns) values.push_back(text_of(column));
    return Column(name, values);
  };
  const auto counts = [&](const char* name, const auto& count) {
    return detail::column_of(name, make_integers(ColumnType::integer, std::ssize(columns), count));
  };
  return Table(
      {texts("column", [](const FittedColumn& column) { return column.name; }),
       texts("type", [](const FittedColumn& column) { return to_string(column.type); }),
       counts("missing", [&](int64_t i) { return columns[i].missing; }), texts("fill", fill_of),
       counts("features", [&](int64_t i) { return columns[i].width() + columns[i].has_indicator; }),
       texts("encoding", encoding_of)});
}

std::vector<std::string> Preprocessor::warnings() const {
  std::vector<std::string> all = fitted_->warnings;
  const std::lock_guard lock(fitted_->mutex);
  all.insert(all.end(), fitted_->transform_warnings.begin(), fitted_->transform_warnings.end());
  return all;
}

std::ostream& operator<<(std::ostream& stream, const Preprocessor& preprocessor) {
  return stream << to_string(preprocessor.describe(), INT64_MAX);
}

}  // namespace spool
