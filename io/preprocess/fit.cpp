#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/preprocess/identifiers.h>
#include <spool/io/preprocess/inputs.h>
#include <spool/io/table/column_data.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <functional>
#include <map>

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

std::vector<int64_t> count_levels(const ColumnData& data) {
  std::vector<int64_t> counts(data.levels.size());
  for (const int32_t code : data.codes()) {
    if (code != detail::missing_code) ++counts[code];
  }
  return counts;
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
      fail("{}: column {} is {}, so its `fill_value` must be a finite number", op,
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

void fit_dates(FittedColumn& fitted, const Column& column, const ColumnImpute& rule,
               const PreprocessorOptions& options) {
  if (rule.impute == Impute::constant) {
    fail("{}: column {} is datetime, so it takes no `fill_value`; impute it another way", op,
         shown(column.name()));
  }
  const ColumnData& data = data_of(column);
  const auto instants = std::make_shared<ColumnData>(ColumnType::real, data.size);
  for (int64_t row = 0; row < data.size; ++row) instants->reals()[row] = data.number(row);
  instants->missing = data.missing;
  fit_numbers(fitted, detail::column_of(column.name(), instants), rule, true);
  // With one date to fit on, later ones are counted in days.
  if (fitted.scale == 1) fitted.scale = 86'400e6;
  fitted.date_features =
      options.date_features.empty() ? choose_date_features(data) : options.date_features;
}

void check_class_count(const Column& column, std::size_t count, int64_t max_levels) {
  if (static_cast<int64_t>(count) <= max_levels) return;
  fail(
      "{}: the target {} has {} levels, more than the {} of the `max_levels` option; choose "
      "another "
      "`target`, or raise the option",
      op, shown(column.name()), count, max_levels);
}

/// Refuses text that looks like numbers or dates which could not be read.
void check_is_meant_as_text(const Column& column) {
  if (const std::string error = data_of(column).error(); !error.empty()) fail("{}: {}", op, error);
}

/// Keeps the levels that are frequent enough, and returns their counts.
std::vector<int64_t> pool_rare_levels(FittedColumn& fitted, const ColumnData& data,
                                      const PreprocessorOptions& options) {
  const std::vector<int64_t> counts = count_levels(data);
  // Levels with more than `least` rows are kept, and the first `ties` of those with just as many.
  int64_t least = options.min_frequency;
  int64_t ties = std::ssize(counts);
  if (std::ssize(counts) > options.max_levels) {
    std::vector<int64_t> sorted = counts;
    std::sort(sorted.begin(), sorted.end(), std::greater());
    if (const int64_t cut = sorted[options.max_levels]; cut >= least) {
      least = cut;
      // Which of many levels with a row or two come first is chance, so none of them is kept.
      const auto above = std::find(sorted.begin(), sorted.end(), cut) - sorted.begin();
      ties = cut < 5 ? 0 : options.max_levels - above;
    }
  }
  std::vector<int64_t> kept;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] < least || (counts[i] == least && ties-- <= 0)) continue;
    fitted.levels.push_back(data.levels[i]);
    kept.push_back(counts[i]);
  }
  fitted.pooled = std::ssize(counts) - std::ssize(kept);
  return kept;
}

void fit_levels(FittedColumn& fitted, const Column& column, const ColumnImpute& rule,
                const PreprocessorOptions& options) {
  check_is_meant_as_text(column);
  fitted.categorical = options.categorical;
  const std::vector<int64_t> counts = pool_rare_levels(fitted, data_of(column), options);
  std::vector<std::string>& levels = fitted.levels;
  if (rule.impute == Impute::most_frequent && !levels.empty()) {
    fitted.fill_level =
        static_cast<int32_t>(std::max_element(counts.begin(), counts.end()) - counts.begin());
  } else if (rule.impute == Impute::constant) {
    const std::string fill = rule.fill_value.text.value_or("");
    if (fill.empty() || !is_valid_text(fill)) {
      fail("{}: column {} is text, so its `fill_value` must be a text", op, shown(column.name()));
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
  check_class_count(column, first_rows.size(), max_levels);
  std::vector<std::string> levels;
  for (const auto& [value, row] : first_rows) levels.push_back(column.text(row));
  return levels;
}

FittedColumn unfitted(const Column& column) {
  FittedColumn fitted{column.name(), column.type(), column.missing_count()};
  const auto& source = data_of(column).source;
  fitted.format = source ? source->format : CellFormat{};
  return fitted;
}

FittedColumn fit_feature(const Column& column, const ColumnImpute* own_rule,
                         const PreprocessorOptions& options) {
  ColumnImpute rule =
      own_rule != nullptr ? *own_rule : ColumnImpute{options.impute, options.fill_value};
  // The constant for all columns applies to those of its kind.
  if (own_rule == nullptr && rule.impute == Impute::constant &&
      (rule.fill_value.text.has_value() == column.is_numeric() ||
       column.type() == ColumnType::datetime)) {
    rule = {};
  }
  FittedColumn fitted = unfitted(column);
  const bool keeps_missing = rule.impute == Impute::mean || rule.impute == Impute::median;
  if (column.type() == ColumnType::datetime) {
    fit_dates(fitted, column, rule, options);
  } else if (column.type() == ColumnType::text) {
    fit_levels(fitted, column, rule, options);
  } else if (column.type() == ColumnType::boolean && fitted.missing > 0 && keeps_missing &&
             own_rule == nullptr) {
    // To pandas, booleans with missing values are categories.
    fitted.categorical = options.categorical;
    fitted.levels = levels_of_numbers(column, 2);
  } else {
    fit_numbers(fitted, column, rule, options.standardize);
    fitted.has_offset = options.remove_offsets && !options.standardize &&
                        options.dtype == float32 && loses_spread_in_float32(data_of(column));
    if (fitted.has_offset) fitted.center = column.min();
  }
  const bool is_imputed = !fitted.categorical || fitted.fill_level;
  fitted.has_indicator = options.missing_indicators && is_imputed && fitted.missing > 0;
  return fitted;
}

FittedColumn fit_target(const Column& column, const PreprocessorOptions& options) {
  FittedColumn fitted = unfitted(column);
  if (!column.is_numeric()) {
    check_is_meant_as_text(column);
    fitted.type = ColumnType::text;
    fitted.levels = column.categories();
    check_class_count(column, fitted.levels.size(), options.max_levels);
  } else if (column.type() == ColumnType::boolean) {
    fitted.levels = {"False", "True"};
  } else if (options.classify) {
    fitted.levels = levels_of_numbers(column, options.max_levels);
  } else if (options.dtype == float32 && loses_spread_in_float32(data_of(column))) {
    fail(
        "{}: the target {} runs from {} to {}, which float32 cannot tell apart well; set the "
        "`dtype` option to float64, or subtract an offset",
        op, shown(column.name()), column.min(), column.max());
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

std::optional<std::string> warning_about(const FittedColumn& column, int64_t rows) {
  const std::string name = shown(column.name);
  if (column.is_identifier) {
    return fmt::format(
        "column {} only tells the rows apart, so it was left out as an identifier; name it in the "
        "`keep` option to use it",
        name);
  }
  if (column.pooled > 0) {
    return fmt::format(
        "column {} has {} rare levels, which were pooled into one; the `max_levels` and "
        "`min_frequency` options set the limit",
        name, column.pooled);
  }
  if (column.missing < rows) return {};
  const bool is_number = !column.categorical && column.type != ColumnType::datetime;
  return fmt::format("column {} has no values to fit on{}", name,
                     is_number ? fmt::format(", so it is filled with {}", column.fill) : "");
}

Preprocessor fit_labelled(const Table& table, int64_t dropped_rows,
                          const PreprocessorOptions& options) {
  if (options.dtype != float32 && options.dtype != float64) {
    fail("{}: `dtype` must be float32 or float64, not {}", op, options.dtype);
  }
  if (options.max_levels < 0) {
    fail("{}: `max_levels` cannot be negative, and is {}", op, options.max_levels);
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
  std::vector<bool> is_kept(columns.size(), !options.drop_identifiers);
  for (const std::string& name : options.keep)
    is_kept[index.at("Preprocessor: `keep`", name)] = true;
  const std::optional<Column> target =
      fitted->target ? std::optional(table[options.target]) : std::nullopt;
  const auto fit_column = [&](int64_t i) {
    const bool leads = i == 0 && columns.size() > 1;
    if (is_kept[i] || !is_identifier(columns[i], target ? &*target : nullptr, leads)) {
      return fit_feature(columns[i], rules[i], options);
    }
    FittedColumn identifier = unfitted(columns[i]);
    identifier.is_identifier = true;
    return identifier;
  };
  fitted->columns.resize(columns.size());
  detail::cpu::parallel_for(std::ssize(columns), detail::cpu::grain_for(table.num_rows()),
                            [&](int64_t begin, int64_t end) {
                              for (int64_t i = begin; i < end; ++i) {
                                fitted->columns[i] = fit_column(i);
                              }
                            });
  std::stable_partition(fitted->columns.begin(), fitted->columns.end(), [](const auto& column) {
    return column.categorical != Categorical::one_hot;
  });
  for (const FittedColumn& column : fitted->columns) {
    if (auto warning = warning_about(column, table.num_rows()))
      fitted->warnings.push_back(*warning);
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

Preprocessor detail::preprocessor_of(std::shared_ptr<Fitted> fitted) {
  const auto index_levels = [](FittedColumn& column) {
    for (int32_t i = 0; i < std::ssize(column.levels); ++i) {
      column.level_of_text.emplace(column.levels[i], i);
      column.level_of_value.emplace(canonical(column.levels[i]), i);
    }
    column.level_of_value.erase("");
  };
  std::for_each(fitted->columns.begin(), fitted->columns.end(), index_levels);
  if (fitted->target) index_levels(*fitted->target);
  return Preprocessor(std::move(fitted));
}

Preprocessor Preprocessor::fit(const Table& table, const PreprocessorOptions& options) {
  const Table labelled = labelled_rows(table, options.target);
  return fit_labelled(labelled, table.num_rows() - labelled.num_rows(), options);
}

LoadedCsv load_csv(const std::string& path, const LoadCsvOptions& options) {
  return load_table(read_csv(path, options.csv), options);
}

LoadedCsv load_csv(std::istream& stream, const LoadCsvOptions& options) {
  return load_table(read_csv(stream, options.csv), options);
}

}  // namespace spool
