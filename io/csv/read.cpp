#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/csv/types.h>
#include <spool/io/csv/verbatim.h>
#include <spool/tensor/fail.h>

#include <algorithm>

namespace spool {

using namespace detail::io;
using detail::fail;

namespace {

void check_decimal(const char* option, char decimal) {
  if (decimal == '.' || decimal == ',') return;
  fail("read_csv: `{}` must be '.' or ',', not {}", option, shown({&decimal, 1}));
}

void check_count(const char* option, std::optional<int64_t> count) {
  if (count.value_or(0) < 0) fail("read_csv: `{}` cannot be negative, and is {}", option, *count);
}

void check(const CsvOptions& options) {
  if (options.delimiter) check_delimiter("read_csv", *options.delimiter);
  if (options.decimal) check_decimal("decimal", *options.decimal);
  for (const auto& [name, decimal] : options.column_decimal)
    check_decimal("column_decimal", decimal);
  check_count("skip_rows", options.skip_rows);
  check_count("skip_footer", options.skip_footer);
  const char comment = options.comment.value_or('\0');
  if (comment != '\0' && (!can_delimit(comment) || comment == options.delimiter || comment == ' ' ||
                          comment == '\t')) {
    fail(
        "read_csv: {} cannot start a `comment`; choose an ASCII character that is no quote, space "
        "or delimiter",
        shown({&comment, 1}));
  }
  if (options.delim_whitespace == true && options.delimiter.value_or(' ') != ' ' &&
      options.delimiter != '\t') {
    fail("read_csv: `delim_whitespace` and the `delimiter` {} exclude each other; set one",
         shown({&*options.delimiter, 1}));
  }
}

/// The columns that the options ask for, with what the options say about each.
std::vector<CsvColumn> choose_columns(const CsvText& text, const CsvLayout& layout,
                                      const CsvOptions& options) {
  CellFormat usual{options.decimal, "", options.dayfirst, options.date_format};
  if (layout.has_quoted_text && !options.quoted_text && !usual.decimal) usual.decimal = '.';
  if (!options.na_values.empty() || !options.keep_default_na) {
    usual.own_markers = std::make_shared<Markers>(options.na_values, options.keep_default_na);
  }
  std::vector<CsvColumn> all;
  for (const std::string& name : layout.names) {
    all.push_back({name, all.size(), usual, options.default_type});
  }
  const NameIndex index(layout.names);
  const auto named = [&](const char* option, const std::string& name) -> CsvColumn& {
    return all[index.at(fmt::format("{}: `{}`", text.name(), option), name)];
  };
  for (const auto& [name, type] : options.types) named("types", name).wanted = type;
  for (const auto& [name, texts] : options.column_na_values) {
    named("column_na_values", name).given.own_markers = std::make_shared<Markers>(texts, false);
  }
  for (const auto& [name, decimal] : options.column_decimal) {
    named("column_decimal", name).given.decimal = decimal;
  }
  if (options.columns.empty()) return all;

  std::vector<CsvColumn> chosen;
  std::vector<bool> is_chosen(all.size());
  for (const std::string& name : options.columns) {
    chosen.push_back(named("columns", name));
    if (is_chosen[chosen.back().field])
      fail("{}: `columns` names {} twice", text.name(), shown(name));
    is_chosen[chosen.back().field] = true;
  }
  return chosen;
}

bool is_plain(std::string_view cell, char decimal) {
  return !cell.starts_with('+') &&
         consists_of(cell, decimal == '.' ? "0123456789.eE+-" : "0123456789,eE+-") &&
         parse_number(cell, decimal);
}

/// Picks the fastest reading that suits each column's first rows.
void choose_readings(std::vector<CsvColumn>& columns, const CsvLayout& layout) {
  std::vector<Content> contents;
  for (CsvColumn& column : columns) {
    for (const std::vector<std::string_view>& row : layout.sample) {
      if (column.field >= row.size()) continue;
      const std::string_view cell = row[column.field];
      if (!column.given.markers().among_numbers(inside_of(cell))) column.words.push_back({cell, 1});
    }
    std::string_view stray;
    contents.push_back(column.words.empty() ? Content::text
                                            : examine_words(column, layout.has_quoted_text, stray));
  }
  const DecimalMarks marks(columns, layout.delimiter);
  for (std::size_t i = 0; i < columns.size(); ++i) {
    CsvColumn& column = columns[i];
    if (contents[i] == Content::dates) {
      column.reading = Reading::dates;
      column.dayfirst = has_day_first(column).value_or(false);
    } else if (contents[i] == Content::numbers && !objection_to_numbers(column, marks.of(column))) {
      column.decimal = marks.of(column).mark;
      // With a delimiter that can be part of a number, the fast path would read past it.
      const bool are_plain =
          !occurs_in_values(layout.delimiter) &&
          std::all_of(column.words.begin(), column.words.end(), [&](const Word& word) {
            return is_plain(inside_of(word.cell), column.decimal);
          });
      column.reading = are_plain ? Reading::plain_numbers : Reading::amounts;
    }
    column.words = {};
    column.evidence = {};
  }
}

void mark_for_rereading(CsvColumn& column) {
  column = {std::move(column.name), column.field, std::move(column.given), column.wanted};
}

std::vector<std::string> typed_header(const CsvText& text, const CsvLayout& layout) {
  if (layout.header == nullptr) return {};
  const CsvScanner scanner(layout.delimiter, layout.end);
  std::vector<std::string> cells(layout.has_row_names ? 1 : 0);
  for (const char* at = layout.header;;) {
    std::string_view cell;
    const char* const stop = scanner.scan_cell(at, cell);
    cells.push_back(cell.starts_with('"') ? content_of(cell)
                                          : std::string(text.without_comment({at, stop})));
    if (is_line_end(*stop)) return cells;
    at = stop + 1;
  }
}

/// Whoever passes cells through must know that fewer rows come out than went in.
void report_empty_rows(const CsvText& text, CsvLayout& layout) {
  const CsvScanner scanner(layout.delimiter, layout.end);
  const char* last = layout.end;
  while (last > layout.below_header && is_line_end(last[-1])) --last;
  const char* first = nullptr;
  int64_t count = 0;
  for (const char* at = layout.below_header; at < last;) {
    const char* const end = scanner.end_of_blank_cells(at);
    if (end == nullptr) {
      at = scanner.row_after(at, at);
      continue;
    }
    // In a table of one column, an empty line is an empty cell, and a pair of quotes is read.
    const bool is_row = layout.names.size() > 1 ? scanner.skip_spaces(at) != end : at == end;
    if (is_row && count++ == 0) first = at;
    at = past_line_end(end);
  }
  if (count == 0) return;
  layout.warnings.push_back(
      fmt::format("{}: left out a row of empty cells{}; to keep such a row, write NA in a cell",
                  text.place(first), count > 1 ? fmt::format(" and {} more", count - 1) : ""));
}

Table read_body(const CsvText& text, CsvLayout& layout, const CsvOptions& options) {
  std::vector<CsvColumn> columns = choose_columns(text, layout, options);
  if (options.verbatim) {
    for (CsvColumn& column : columns) column.reading = Reading::verbatim_words;
  } else {
    choose_readings(columns, layout);
  }
  const auto each_column = [&](const auto& visit) {
    const int64_t grain = detail::cpu::grain_for((layout.end - layout.body) / std::ssize(columns));
    detail::cpu::parallel_for(std::ssize(columns), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) visit(i, columns[i]);
    });
  };
  // Empty for a column of words that is not yet examined.
  std::vector<std::optional<Content>> contents(columns.size());
  std::vector<std::string_view> strays(columns.size());
  const auto examine = [&](int64_t i, CsvColumn& column) {
    if (contents[i]) return;
    contents[i] = column.is_words() ? examine_words(column, layout.has_quoted_text, strays[i])
                  : column.reading == Reading::dates ? Content::dates
                                                     : Content::numbers;
  };

  CsvBody body(text, layout);
  body.read(columns);
  for (CsvColumn& column : columns) {
    if (!column.data) mark_for_rereading(column);
  }
  body.read(columns);
  each_column(examine);
  if (options.verbatim) report_empty_rows(text, layout);

  const DecimalMarks marks(columns, layout.delimiter);
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].is_words() || was_read_rightly(columns[i], marks.of(columns[i]))) continue;
    mark_for_rereading(columns[i]);
    contents[i].reset();
  }
  body.read(columns);

  std::vector<ColumnPtr> data(columns.size());
  each_column([&](int64_t i, CsvColumn& column) {
    examine(i, column);
    data[i] = convert_column(
        column, {text, layout.has_quoted_text, *contents[i], strays[i], marks.of(column)});
  });
  std::vector<Column> result;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    result.push_back(detail::column_of(columns[i].name, data[i]));
  }
  if (!options.date_format.empty() && !options.verbatim &&
      std::find(contents.begin(), contents.end(), Content::formatted_dates) == contents.end()) {
    layout.warnings.push_back(
        fmt::format("{}: in no column do all values match {}; check the `date_format` option",
                    text.name(), shown(options.date_format)));
  }
  return Table(std::move(result), std::move(layout.warnings));
}

Table read_table(CsvText&& text, const CsvOptions& options) {
  CsvLayout layout = find_layout(text, options);
  return read_body(text, layout, options);
}

VerbatimCsv read_typed(CsvText&& text, CsvOptions options) {
  if (!options.columns.empty()) {
    fail("read_verbatim_csv: the header has a cell for every column, so leave `columns` empty");
  }
  options.verbatim = true;
  CsvLayout layout = find_layout(text, options);
  return {read_body(text, layout, options), typed_header(text, layout)};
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

VerbatimCsv read_verbatim_csv(const std::string& path, const CsvOptions& options) {
  check(options);
  return read_typed(CsvText(path, options), options);
}

VerbatimCsv read_verbatim_csv(std::istream& stream, const CsvOptions& options) {
  check(options);
  return read_typed(CsvText(stream, options), options);
}

}  // namespace spool
