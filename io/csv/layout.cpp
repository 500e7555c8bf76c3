// Infers a file's layout: its delimiter, the title rows above the header, and the names.

#include <spool/io/csv/layout.h>
#include <spool/io/csv/scanner.h>
#include <spool/io/table/cell_values.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>
#include <unordered_set>

namespace spool::detail::io {
namespace {

constexpr std::size_t sampled_rows = 100;
constexpr std::size_t sampled_cells = 200'000;
constexpr std::size_t max_title_rows = 30;

struct Row {
  const char* begin = nullptr;
  /// The start of the next line.
  const char* end = nullptr;
  /// Without the empty ones at the end.
  std::vector<std::string_view> cells = {};
  /// With them.
  std::size_t width = 0;
  std::size_t filled = 0;
  bool follows_blank = false;
  /// The cell whose quotes are wrong, if any. The row then ends with its line.
  const char* bad_quote = nullptr;

  std::string_view at(std::size_t column) const {
    return column < cells.size() ? inside_of(cells[column]) : "";
  }
  bool is_comment() const { return *begin == '#'; }
};
using Rows = std::span<const Row>;

Row read_row(const CsvScanner& scanner, const char* at) {
  Row row{at};
  for (;; ++at) {
    std::string_view cell;
    const char* const stop = scanner.scan_cell(at, cell);
    if (stop == nullptr) {
      row.bad_quote = at;
      break;
    }
    at = stop;
    if (++row.width <= max_columns + 1 && !trim(inside_of(cell)).empty()) {
      row.cells.resize(row.width);
      row.cells.back() = cell;
      ++row.filled;
    }
    if (is_line_end(*at)) break;
  }
  row.end = next_line(at);
  return row;
}

/// The first rows that are not blank.
std::vector<Row> sample_rows(const CsvText& text, const char* at, char delimiter) {
  const CsvScanner scanner(delimiter, text.end());
  std::vector<Row> rows;
  std::size_t cells = 0;
  bool follows_blank = false;
  while (at < text.end() && rows.size() < sampled_rows &&
         (cells < sampled_cells || rows.size() < 4)) {
    if (const char* const end = scanner.end_of_blank_cells(at)) {
      at = past_line_end(end);
      follows_blank = true;
      continue;
    }
    rows.push_back(read_row(scanner, at));
    rows.back().follows_blank = std::exchange(follows_blank, false);
    cells += rows.back().cells.size();
    at = rows.back().end;
  }
  return rows;
}

struct CommonWidth {
  /// The commonest width above 1, and how many rows have it.
  std::size_t width = 1;
  std::size_t rows = 0;
};

CommonWidth commonest_width(Rows rows) {
  std::map<std::size_t, std::size_t> counts;
  for (const Row& row : rows) {
    if (row.width > 1 && row.bad_quote == nullptr) ++counts[row.width];
  }
  CommonWidth best;
  for (const auto& [width, count] : counts) {
    if (count >= best.rows) best = {width, count};
  }
  return best;
}

/// Lines that only end in a delimiter are split alike by it, but into a single cell.
bool has_several_columns(Rows rows) {
  return std::any_of(rows.begin(), rows.end(), [](const Row& row) { return row.cells.size() > 1; });
}

/// Whether a single name is followed by lines such as "1,5", where the comma need not be a
/// delimiter.
bool is_column_of_decimal_commas(Rows rows) {
  return rows.size() > 1 && rows[0].width == 1 && commonest_width(rows).width == 2 &&
         std::all_of(rows.begin() + 1, rows.end(), [](const Row& row) {
           const std::string_view line(row.begin, row.end);
           const std::string_view cell = line.substr(0, line.find_first_of("\r\n"));
           return parse_number(cell, ',') || is_marker_among_numbers(cell);
         });
}

char guess_delimiter(const CsvText& text, const char* start, const CsvOptions& options,
                     std::vector<std::string>& warnings) {
  char best = ',';
  double best_score = 0;
  // The comma is last and loses ties, since it is the likeliest to occur inside cells.
  for (const char delimiter : {'\t', ';', '|', ','}) {
    const std::vector<Row> rows = sample_rows(text, start, delimiter);
    const CommonWidth common = commonest_width(rows);
    if (common.rows == 0) continue;
    if (delimiter == ',' && best_score == 0 && is_column_of_decimal_commas(rows)) {
      if (!options.decimal) {
        warnings.push_back(fmt::format(
            "{}: read as one column with decimal commas; set the `delimiter` option if it is two",
            text.place(rows[0].begin)));
      }
      return ';';
    }
    // Below a line that it does not split, a delimiter must split most rows alike.
    if (rows[0].width == 1 && (common.rows < 2 || 2 * common.rows < rows.size() - 1) &&
        rows[0].bad_quote == nullptr) {
      const auto is_split = [](const Row& row) { return row.width > 1; };
      const auto first = std::find_if(rows.begin(), rows.end(), is_split);
      if (common.rows < 2 || !std::all_of(first, rows.end(), is_split)) continue;
    }
    const double score = (has_several_columns(rows) ? 1 : 0.1) * static_cast<double>(common.rows) /
                         static_cast<double>(rows.size());
    if (score > best_score) {
      best = delimiter;
      best_score = score;
    }
  }
  return best;
}

bool is_value(std::string_view cell) { return parse_any_number(cell) || parse_boolean(cell); }
bool is_word(std::string_view cell) { return !is_marker_among_numbers(cell) && !is_value(cell); }

bool holds_values(Rows rows, std::size_t column) {
  int balance = 0;
  for (const Row& row : rows.first(std::min<std::size_t>(rows.size(), 20))) {
    if (!is_marker_among_numbers(row.at(column))) balance += is_value(row.at(column)) ? 1 : -1;
  }
  return balance > 0;
}

/// Whether the first row is all text, and names each numeric column. There must be at least one.
bool is_certain_header(Rows rows) {
  bool names_numbers = false;
  for (std::size_t i = 0; i < rows[0].cells.size(); ++i) {
    if (is_value(rows[0].at(i))) return false;
    if (!holds_values(rows.subspan(1), i)) continue;
    if (!is_word(rows[0].at(i)) && i > 0) return false;
    names_numbers |= is_word(rows[0].at(i));
  }
  return names_numbers;
}

/// How many of the rows come before the header.
std::size_t count_title_rows(Rows rows) {
  if (!has_several_columns(rows)) return 0;
  const std::size_t width = commonest_width(rows).width;
  const std::size_t candidates = std::min(rows.size(), max_title_rows + 1);
  // Of the certain headers before the numbers start, the one with the most filled cells. It may
  // lack the name of an index column.
  const auto holds_value = [](std::string_view cell) { return is_value(inside_of(cell)); };
  std::optional<std::size_t> header;
  std::size_t fullest = 0;
  for (std::size_t i = 0; i < candidates; ++i) {
    const Row& row = rows[i];
    if (header && std::any_of(row.cells.begin(), row.cells.end(), holds_value)) break;
    const bool fits = row.width == width || row.cells.size() + 1 == width;
    if (fits && row.filled > fullest && is_certain_header(rows.subspan(i))) header = i;
    if (row.is_comment() && row.width != width) continue;
    fullest = std::max(fullest, row.filled + (row.at(0).empty() ? 1 : 0));
  }
  if (header) return *header;
  // Without one, skip only what cannot be a header: a lone cell, a comment or a block set apart.
  std::size_t titles = 0;
  for (std::size_t i = 0; i + 1 < candidates; ++i) {
    const Row& row = rows[i];
    const Row& next = rows[i + 1];
    const bool has_names_below =
        next.filled > 2 ||
        (next.filled == 2 && std::none_of(next.cells.begin(), next.cells.end(), holds_value));
    const bool is_lone = row.cells.size() <= 1 && row.bad_quote == nullptr &&
                         (row.width < width || has_names_below || next.cells.size() <= 1);
    if (row.width == width && !is_lone) break;
    const bool ends_block = next.follows_blank && row.filled < next.filled;
    if (ends_block || (titles == i && (is_lone || row.is_comment()))) titles = i + 1;
  }
  return titles;
}

bool is_year(std::string_view cell) {
  const std::optional<Number> number = parse_number(cell, '.');
  return number && number->integer && number->value >= 1800 && number->value <= 2200;
}

bool is_date(std::string_view cell) {
  return cell.size() >= 6 && is_digit(cell[0]) && !is_value(cell) &&
         cell.find_first_not_of("0123456789-/.: TZ") == std::string_view::npos;
}

bool looks_like_data(Rows rows) {
  const Row& first = rows[0];
  const Rows below = rows.subspan(1);
  std::size_t values = 0;
  std::size_t years = 0;
  std::size_t repeated = 0;
  for (std::size_t i = 0; i < first.cells.size(); ++i) {
    const std::string_view cell = first.at(i);
    if (is_word(cell) && holds_values(below, i)) return false;
    values += is_value(cell) || (is_date(cell) && !below.empty() && is_date(below[0].at(i)));
    // Wide tables have a column for each year.
    years += is_year(cell) && !below.empty() && !is_year(below[0].at(i));
    repeated += is_word(cell) && std::any_of(below.begin(), below.end(),
                                             [&](const Row& row) { return row.at(i) == cell; });
  }
  if (values > 0) return years < values || values == first.filled;
  return 2 * repeated > first.filled;
}

/// As pandas does it: "Unnamed: 2" for an empty name, and "x.1" for a second "x".
std::vector<std::string> distinct_names(const Row& header, std::size_t count) {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string_view cell = i < header.cells.size() ? header.cells[i] : "";
    std::string name(trim(content_of(cell)));
    if (cell.starts_with("\"'") && needs_protection(name)) name.erase(0, 1);
    names.push_back(name.empty() ? fmt::format("Unnamed: {}", i) : name);
  }
  std::unordered_set<std::string> taken(names.begin(), names.end());
  std::unordered_map<std::string, int64_t> repeats;
  for (std::string& name : names) {
    const auto [entry, is_first] = repeats.emplace(name, 0);
    if (is_first) continue;
    do {
      name = fmt::format("{}.{}", entry->first, ++entry->second);
    } while (!taken.insert(name).second);
  }
  return names;
}

/// Excel's "sep=;", perhaps in quotes or padded with delimiters.
std::optional<char> declared_delimiter(std::string_view line) {
  if (line.starts_with('"')) line.remove_prefix(1);
  if (line.size() < 5 || !equals_ignoring_case(line.substr(0, 4), "sep=")) return {};
  const bool is_alone = line.find_first_not_of("\",; \t\r\n", 5) == std::string_view::npos;
  return is_alone && can_delimit(line[4]) ? std::optional(line[4]) : std::nullopt;
}

}  // namespace

CsvLayout find_layout(const CsvText& text, const CsvOptions& options) {
  CsvLayout layout;
  const char* start = text.begin();
  const std::optional<char> declared = declared_delimiter({start, next_line(start)});
  for (int64_t i = std::max<int64_t>(options.skip_rows.value_or(0), declared ? 1 : 0);
       i > 0 && start < text.end(); --i) {
    start = next_line(start);
  }
  layout.delimiter = options.delimiter ? *options.delimiter
                     : declared        ? *declared
                                       : guess_delimiter(text, start, options, layout.warnings);

  const std::vector<Row> sample = sample_rows(text, start, layout.delimiter);
  if (sample.empty()) {
    fail("{}: it is empty{}; export it again", text.name(),
         options.skip_rows ? " below the lines of `skip_rows`" : "");
  }
  const bool has_header = options.header.value_or(true);
  const std::size_t titles = options.skip_rows || !has_header ? 0 : count_title_rows(sample);
  Rows rows = Rows(sample).subspan(titles);
  const Row& first = rows[0];
  if (titles > 0) {
    layout.warnings.push_back(fmt::format(
        "{}: taken as the header, skipping {} above it; set the `skip_rows` option to overrule",
        text.place(first.begin), text.shown_line(sample[0].begin)));
  }
  if (first.bad_quote != nullptr) refuse_quote(text, first.bad_quote);
  if (!options.header && looks_like_data(rows)) {
    fail(
        "{}: {} looks like data rather than column names; set the `header` option to false, or to "
        "true if these are names",
        text.place(first.begin), text.shown_line(first.begin));
  }

  // Trailing columns with neither a name nor values are dropped.
  std::size_t count = 1;
  for (const Row& row : rows) count = std::max(count, std::min(row.cells.size(), first.width));
  if (count > max_columns) {
    fail("{}: a table has at most {} columns; is {} the `delimiter`?", text.place(first.begin),
         max_columns, shown({&layout.delimiter, 1}));
  }
  if (!options.names.empty()) {
    if (options.names.size() < count || options.names.size() > first.width) {
      fail("{}: there are {} columns, but the `names` option has {} names", text.place(first.begin),
           count, options.names.size());
    }
    layout.names = options.names;
  } else if (has_header) {
    layout.names = distinct_names(first, count);
  } else {
    for (std::size_t i = 0; i < count; ++i) layout.names.push_back(std::to_string(i));
  }
  layout.body = has_header ? first.end : first.begin;
  for (const Row& row : rows.subspan(has_header ? 1 : 0)) layout.sample.push_back(row.cells);
  return layout;
}

void refuse_quote(const CsvText& text, const char* at) {
  fail(
      "{}: the quote that opens {} is not closed at the end of its cell; close it, and double any "
      "quote inside the cell",
      text.place(at), text.shown_line(at));
}

}  // namespace spool::detail::io
