#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/csv/types.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <deque>
#include <numeric>

namespace spool {

using namespace detail::io;
using detail::fail;

namespace {

void check(const CsvOptions& options) {
  if (options.delimiter) check_delimiter("read_csv", *options.delimiter);
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    fail("read_csv: `decimal` must be '.' or ',', not {}", shown({&*options.decimal, 1}));
  }
  if (options.skip_rows.value_or(0) < 0) {
    fail("read_csv: `skip_rows` cannot be negative, and is {}", *options.skip_rows);
  }
}

Markers markers_from(const std::vector<std::string>& texts, bool has_defaults) {
  Markers markers{has_defaults};
  for (const std::string& text : texts) {
    markers.texts.emplace_back(trim(text));
    if (const auto number = parse_any_number(text)) markers.numbers.push_back(*number);
  }
  return markers;
}

/// The decimal mark with which the first rows of a column are all numbers, if there is one.
std::optional<char> plain_decimal(const CsvColumn& column, const CsvLayout& layout,
                                  const CsvOptions& options) {
  if (column.wanted == ColumnType::text || column.wanted == ColumnType::boolean) return {};
  // With a delimiter that can be part of a number, the fast path would read past it.
  if (is_digit(layout.delimiter) || std::strchr("+-.eE", layout.delimiter) != nullptr) return {};
  std::optional<char> decimal;
  for (const std::vector<std::string_view>& row : layout.sample) {
    const std::string_view cell = column.field < row.size() ? inside_of(row[column.field]) : "";
    if (column.markers->among_numbers(cell)) continue;
    if (!parse_any_number(cell)) return {};
    if (decimal != ',') decimal = cell.find(',') != std::string_view::npos ? ',' : '.';
  }
  return decimal && options.decimal ? options.decimal : decimal;
}

/// `markers` owns the Markers that the columns point to.
std::vector<CsvColumn> plan_columns(const CsvText& text, const CsvLayout& layout,
                                    const CsvOptions& options, std::deque<Markers>& markers) {
  const NameIndex index(layout.names);
  const Markers& usual =
      markers.emplace_back(markers_from(options.na_values, options.keep_default_na));
  std::vector<CsvColumn> all;
  for (const std::string& name : layout.names) {
    all.push_back({name, all.size(), &usual, options.default_type});
  }
  for (const auto& [name, type] : options.types) {
    all[index.at(text.name() + ": `types`", name)].wanted = type;
  }
  for (const auto& [name, texts] : options.column_na_values) {
    all[index.at(text.name() + ": `column_na_values`", name)].markers =
        &markers.emplace_back(markers_from(texts, false));
  }

  std::vector<CsvColumn> chosen;
  std::vector<bool> is_chosen(all.size());
  for (const std::string& name : options.columns) {
    const std::size_t field = index.at(text.name() + ": `columns`", name);
    if (is_chosen[field]) fail("{}: `columns` names {} twice", text.name(), shown(name));
    is_chosen[field] = true;
    chosen.push_back(all[field]);
  }
  if (chosen.empty()) chosen = std::move(all);
  for (CsvColumn& column : chosen) column.decimal = plain_decimal(column, layout, options);
  return chosen;
}

void mark_for_rereading(CsvColumn& column) {
  column = {std::move(column.name), column.field, column.markers, column.wanted};
}

std::optional<std::string> totals_warning(const CsvText& text, char delimiter, const char* row) {
  const CsvScanner scanner(delimiter, text.end());
  std::string_view cell;
  for (const char* at = row; inside_of(cell).empty(); ++at) {
    at = scanner.scan_cell(at, cell);
    if (is_line_end(*at)) break;
  }
  std::string label = fold_case(inside_of(cell).substr(0, 20));
  if (label.ends_with(':')) label.pop_back();
  if (label != "total" && label != "totals" && label != "grand total" && label != "sum") return {};
  return fmt::format("{}: {} looks like totals but was read as a row; slice(0, -1) leaves it out",
                     text.place(row), text.shown_line(row));
}

Table read_table(const CsvText& text, const CsvOptions& options) {
  const CsvLayout layout = find_layout(text, options);
  std::deque<Markers> markers;
  std::vector<CsvColumn> columns = plan_columns(text, layout, options, markers);
  const auto each_column = [&](const auto& visit) {
    const int64_t grain = detail::cpu::grain_for((text.end() - layout.body) / std::ssize(columns));
    detail::cpu::parallel_for(std::ssize(columns), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) visit(i, columns[i]);
    });
  };

  CsvBody body(text, layout);
  body.read(columns);
  for (CsvColumn& column : columns) {
    const bool has_wrong_type = column.data && column.wanted == ColumnType::integer &&
                                column.data->type == ColumnType::real;
    if (!column.data || has_wrong_type) mark_for_rereading(column);
  }
  body.read(columns);

  each_column([](int64_t, CsvColumn& column) {
    if (!column.decimal) gather_evidence(column);
  });
  const DecimalMarks marks(columns, layout.delimiter, options.decimal);
  std::vector<DecimalMarks::Choice> decimals;
  for (CsvColumn& column : columns) {
    decimals.push_back(marks.of(column));
    const bool depends_on_mark = !column.evidence.ambiguous.empty();
    if (column.decimal && column.decimal != decimals.back().mark && depends_on_mark)
      mark_for_rereading(column);
  }
  body.read(columns);

  std::vector<ColumnPtr> data(columns.size());
  std::vector<std::vector<std::string>> column_warnings(columns.size());
  each_column([&](int64_t i, CsvColumn& column) {
    data[i] = convert_column(column, text, decimals[i], column_warnings[i]);
  });

  std::vector<Column> result;
  std::vector<std::string> warnings = layout.warnings;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    result.push_back(detail::column_of(columns[i].name, data[i]));
    warnings.insert(warnings.end(), column_warnings[i].begin(), column_warnings[i].end());
  }
  if (body.last_row() != nullptr && layout.names.size() > 1) {
    if (auto totals = totals_warning(text, layout.delimiter, body.last_row())) {
      warnings.push_back(std::move(*totals));
    }
  }
  return Table(std::move(result), std::move(warnings));
}

}  // namespace

Table read_csv(const std::string& path, const CsvOptions& options) {
  check(options);
  return read_table(CsvText(path, options), options);
}

Table read_csv(std::istream& stream, const CsvOptions& options) {
  check(options);
  return read_table(CsvText(stream, options), options);
}

}  // namespace spool
