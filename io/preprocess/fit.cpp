#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/preprocess/fitted.h>
#include <spool/io/table/column_data.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <map>
#include <ostream>

namespace spool {

using namespace detail::io;
using detail::ColumnData;
using detail::data_of;
using detail::fail;
using detail::Fitted;
using detail::FittedColumn;

namespace {

constexpr const char* op = "Preprocessor";

/// The smallest of the commonest values.
double most_frequent_number(const ColumnData& data) {
  std::vector<double> values;
  for (int64_t row = 0; row < data.size; ++row) {
    if (!data.is_missing(row)) values.push_back(data.number(row));
  }
  std::sort(values.begin(), values.end());
  double best = NAN;
  int64_t best_count = 0;
  for (auto run = values.begin(); run != values.end();) {
    const auto end = std::upper_bound(run, values.end(), *run);
    if (end - run > best_count) {
      best = *run;
      best_count = end - run;
    }
    run = end;
  }
  return best;
}

int32_t most_frequent_level(const ColumnData& data) {
  std::vector<int64_t> counts(data.levels.size());
  for (const int32_t code : data.codes()) {
    if (code != detail::missing_code) ++counts[code];
  }
  return static_cast<int32_t>(std::max_element(counts.begin(), counts.end()) - counts.begin());
}

void refuse_infinity(const Column& column, double statistic) {
  if (std::isfinite(statistic)) return;
  fail(
      "{}: column {} holds infinite or huge values, from {} to {}; list them in `na_values`, or "
      "filter their rows",
      op, shown(column.name()), column.min(), column.max());
}

void fit_numbers(FittedColumn& fitted, const Column& column, const ColumnImpute& rule,
                 bool standardize) {
  const auto rows = static_cast<double>(column.size());
  const auto present = static_cast<double>(column.size() - column.missing_count());
  const double mean = present > 0 ? column.mean() : 0;
  refuse_infinity(column, mean);
  if (rule.impute == Impute::constant) {
    if (rule.fill_value.text || !std::isfinite(rule.fill_value.number)) {
      fail("{}: column {} is {}, so its fill_value must be a finite number", op,
           shown(column.name()), column.type());
    }
    fitted.fill = rule.fill_value.number;
  } else if (present > 0) {
    fitted.fill = rule.impute == Impute::mean     ? mean
                  : rule.impute == Impute::median ? column.median()
                                                  : most_frequent_number(data_of(column));
  }
  if (!standardize) return;

  // Rounding would give a constant column a tiny deviation, and so a huge scale.
  if (present == 0 || column.min() == column.max()) {
    const double only = present > 0 ? column.min() : fitted.fill;
    if (rule.impute != Impute::constant) fitted.fill = only;
    fitted.center = only;
    if (present == rows || fitted.fill == only) return;
  }
  // The moments of the values that are present, joined with those of the filled ones.
  const double filled_share = 1 - present / rows;
  const double shift = fitted.fill - mean;
  const double squares = present > 1 ? std::pow(column.std(), 2) * (present - 1) : 0;
  const double scale =
      std::sqrt(squares / rows + filled_share * (1 - filled_share) * shift * shift);
  refuse_infinity(column, scale);
  fitted.center = mean + filled_share * shift;
  fitted.scale = scale > 0 ? scale : 1;
}

void check_level_count(const Column& column, std::size_t count, int64_t max_levels) {
  if (static_cast<int64_t>(count) <= max_levels) return;
  fail(
      "{}: column {} has {} levels, more than the {} of the `max_levels` option; drop it if it "
      "holds identifiers or free text, or raise the option",
      op, shown(column.name()), count, max_levels);
}

void fit_levels(FittedColumn& fitted, const Column& column, const ColumnImpute& rule,
                const PreprocessorOptions& options) {
  check_not_malformed_numbers(op, column);
  check_level_count(column, data_of(column).levels.size(), options.max_levels);
  fitted.categorical = options.categorical;
  std::vector<std::string>& levels = fitted.levels = data_of(column).levels;
  if (rule.impute == Impute::most_frequent && !levels.empty()) {
    fitted.fill_level = most_frequent_level(data_of(column));
  } else if (rule.impute == Impute::constant) {
    const std::string fill = rule.fill_value.text.value_or("");
    if (fill.empty() || !is_valid_text(fill)) {
      fail("{}: column {} is text, so its fill_value must be a text", op, shown(column.name()));
    }
    auto level = std::lower_bound(levels.begin(), levels.end(), fill);
    if (level == levels.end() || *level != fill) level = levels.insert(level, fill);
    fitted.fill_level = static_cast<int32_t>(level - levels.begin());
  }
}

/// The distinct values of a numeric column as text, in ascending order.
std::vector<std::string> levels_of_numbers(const Column& column, int64_t max_levels) {
  const ColumnData& data = data_of(column);
  // An integer's exact value tells it from neighbours that round to the same double.
  std::map<std::pair<double, int64_t>, int64_t> first_rows;
  for (int64_t row = 0; row < data.size; ++row) {
    if (data.is_missing(row)) continue;
    const int64_t exact = data.type == ColumnType::real ? 0 : data.integers()[row];
    first_rows.try_emplace({data.number(row), exact}, row);
  }
  check_level_count(column, first_rows.size(), max_levels);
  std::vector<std::string> levels;
  for (const auto& [value, row] : first_rows) levels.push_back(column.text(row));
  return levels;
}

FittedColumn fit_feature(const Column& column, const ColumnImpute* own_rule,
                         const PreprocessorOptions& options) {
  ColumnImpute rule =
      own_rule != nullptr ? *own_rule : ColumnImpute{options.impute, options.fill_value};
  // The constant for all columns applies to those of its kind.
  if (own_rule == nullptr && rule.impute == Impute::constant &&
      rule.fill_value.text.has_value() == column.is_numeric()) {
    rule = {};
  }
  FittedColumn fitted{column.name(), column.type(), column.missing_count()};
  const bool keeps_missing = rule.impute == Impute::mean || rule.impute == Impute::median;
  if (!column.is_numeric()) {
    fit_levels(fitted, column, rule, options);
  } else if (column.type() == ColumnType::boolean && fitted.missing > 0 && keeps_missing &&
             own_rule == nullptr) {
    // To pandas, booleans with missing values are categories.
    fitted.categorical = options.categorical;
    fitted.levels = levels_of_numbers(column, 2);
  } else {
    fit_numbers(fitted, column, rule, options.standardize);
  }
  const bool is_imputed = !fitted.categorical || fitted.fill_level;
  fitted.has_indicator = options.missing_indicators && is_imputed && fitted.missing > 0;
  return fitted;
}

FittedColumn fit_target(const Column& column, const PreprocessorOptions& options) {
  FittedColumn fitted{column.name(), column.type()};
  if (!column.is_numeric()) {
    fit_levels(fitted, column, {}, options);
  } else if (column.type() == ColumnType::boolean) {
    fitted.levels = {"False", "True"};
  } else if (options.classify) {
    fitted.levels = levels_of_numbers(column, options.max_levels);
  }
  if (!fitted.levels.empty()) fitted.categorical = Categorical::codes;
  return fitted;
}

/// Leaves out the rows without a target a column at a time, so that a table which nothing else
/// holds is never in memory twice.
Table labelled_rows(Table table, const std::string& target) {
  if (target.empty() || table[target].missing_count() == 0) return table;
  std::vector<int64_t> rows;
  {
    const Column labels = table[target];
    for (int64_t row = 0; row < labels.size(); ++row) {
      if (!data_of(labels).is_missing(row)) rows.push_back(row);
    }
  }
  std::vector<Column> columns = table.columns();
  std::vector<std::string> warnings = table.warnings();
  table = {};
  for (Column& column : columns) column = take_rows(column, rows);
  return Table(std::move(columns), std::move(warnings));
}

Preprocessor fit_labelled(const Table& table, int64_t dropped_rows,
                          const PreprocessorOptions& options) {
  if (options.dtype != float32 && options.dtype != float64) {
    fail("{}: `dtype` must be float32 or float64, not {}", op, options.dtype);
  }
  if (table.num_rows() == 0) {
    fail("{}: there are no rows to fit on{}", op,
         dropped_rows > 0 ? ", since all lack the target " + shown(options.target) : "");
  }
  auto fitted = std::make_shared<Fitted>();
  fitted->dtype = options.dtype;
  fitted->dropped_rows = dropped_rows;
  fitted->warnings = table.warnings();
  if (!options.target.empty()) fitted->target = fit_target(table[options.target], options);
  if (dropped_rows > 0) {
    fitted->warnings.push_back(fmt::format("left out {} row{} without the target {}", dropped_rows,
                                           dropped_rows == 1 ? "" : "s", shown(options.target)));
  }

  const Table features = fitted->target ? table.drop({fitted->target->name}) : table;
  const std::vector<Column> columns = features.columns();
  const NameIndex index(features.column_names());
  std::vector<const ColumnImpute*> rules(columns.size());
  for (const auto& [name, rule] : options.column_impute) {
    rules[index.at("Preprocessor: `column_impute`", name)] = &rule;
  }
  fitted->columns.resize(columns.size());
  detail::cpu::parallel_for(std::ssize(columns), detail::cpu::grain_for(table.num_rows()),
                            [&](int64_t begin, int64_t end) {
                              for (int64_t i = begin; i < end; ++i) {
                                fitted->columns[i] = fit_feature(columns[i], rules[i], options);
                              }
                            });
  std::stable_partition(fitted->columns.begin(), fitted->columns.end(), [](const auto& column) {
    return column.categorical != Categorical::one_hot;
  });
  for (const FittedColumn& column : fitted->columns) {
    if (column.missing < table.num_rows()) continue;
    fitted->warnings.push_back(fmt::format(
        "column {} has no values to fit on{}", shown(column.name),
        column.categorical ? "" : fmt::format(", so it is filled with {}", column.fill)));
  }
  return detail::preprocessor_of(std::move(fitted));
}

LoadedCsv load_table(Table table, const LoadCsvOptions& options) {
  PreprocessorOptions preprocess = options.preprocess;
  if (!options.target.empty()) preprocess.target = options.target;
  table = table.drop(options.drop);
  const int64_t rows = table.num_rows();
  table = labelled_rows(std::move(table), preprocess.target);
  Preprocessor preprocessor = fit_labelled(table, rows - table.num_rows(), preprocess);
  Tensor y = preprocess.target.empty() ? Tensor() : preprocessor.transform_target(table);
  Tensor X = preprocessor.transform(table);
  return {std::move(X), std::move(y), std::move(preprocessor)};
}

}  // namespace

void detail::io::check_not_malformed_numbers(const char* op, const Column& column) {
  if (!data_of(column).number_error.empty()) fail("{}: {}", op, data_of(column).number_error);
}

Preprocessor detail::preprocessor_of(std::shared_ptr<Fitted> fitted) {
  return Preprocessor(std::move(fitted));
}

Preprocessor Preprocessor::fit(const Table& table, const PreprocessorOptions& options) {
  const Table labelled = labelled_rows(table, options.target);
  return fit_labelled(labelled, table.num_rows() - labelled.num_rows(), options);
}

std::vector<std::string> Preprocessor::feature_names() const {
  std::vector<std::string> names;
  for (const FittedColumn& column : fitted_->columns) {
    if (column.categorical != Categorical::one_hot) {
      names.push_back(column.name);
      continue;
    }
    for (const std::string& level : column.levels) names.push_back(column.name + '_' + level);
    if (!column.fill_level) names.push_back(column.name + "_nan");
  }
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
  std::vector<std::string> names;
  std::vector<std::string> types;
  std::vector<std::string> fills;
  for (const FittedColumn& column : columns) {
    names.push_back(column.name);
    types.push_back(to_string(column.type));
    fills.push_back(!column.categorical ? fmt::format("{:.7g}", column.fill)
                    : column.fill_level ? column.levels[*column.fill_level]
                                        : "a level of its own");
  }
  const auto missing = [&](int64_t i) { return columns[i].missing; };
  const auto features = [&](int64_t i) { return columns[i].width() + columns[i].has_indicator; };
  const auto counts = [&](const char* name, const auto& count) {
    return detail::column_of(name, make_integers(ColumnType::integer, std::ssize(columns), count));
  };
  return Table({{"column", names},
                {"type", types},
                counts("missing", missing),
                {"fill", fills},
                counts("features", features)});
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

LoadedCsv load_csv(const std::string& path, const LoadCsvOptions& options) {
  return load_table(read_csv(path, options.csv), options);
}

LoadedCsv load_csv(std::istream& stream, const LoadCsvOptions& options) {
  return load_table(read_csv(stream, options.csv), options);
}

}  // namespace spool
