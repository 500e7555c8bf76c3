// Puts the options and the guesses about a file's layout together.

#include <spool/io/csv/layout/guesses.h>
#include <spool/io/csv/protection.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace spool::detail::io {
namespace {

/// As pandas does it: "Unnamed: 2" for an empty name, and "x.1" for a second "x".
std::vector<std::string> distinct_names(const Row& header, std::size_t count,
                                        bool has_quoted_text) {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string_view cell = i < header.cells.size() ? header.cells[i] : "";
    std::string name = unprotected_content(cell, has_quoted_text);
    if (!has_quoted_text && !is_protected(cell)) name = std::string(trim(name));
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

/// The delimiter of a file in which `write_csv` has made quotes mean text (write.cpp).
std::optional<char> delimiter_of_quoted_text(const CsvText& text) {
  if (*text.begin() != '"') return {};
  const char* const after = CsvScanner(',', text.end()).past_closing_quote(text.begin());
  if (after == nullptr || !(*after == '\r' || can_delimit(*after))) return {};
  const char delimiter = *after == '\r' ? ',' : *after;
  const CsvScanner scanner(delimiter, text.end());
  const char* at = text.begin();
  for (;; ++at) {
    if (*at != '"' || (at = scanner.past_closing_quote(at)) == nullptr) return {};
    if (*at != delimiter) break;
  }
  // The text's last line end is not the file's.
  if (at[0] != '\r' || at[1] != '\n' || at + 2 == text.end()) return {};
  for (const Row& row : read_rows(scanner, at + 2)) {
    if (row.end == text.end() || row.end[-1] != '\n' || row.end[-2] == '\r') return {};
  }
  return delimiter;
}

/// The start of the last `count` lines, not counting blank ones at the very end.
const char* start_of_last_lines(const char* start, const char* end, int64_t count) {
  if (count == 0) return end;
  const char* at = end;
  while (at > start && (is_line_end(at[-1]) || at[-1] == ' ' || at[-1] == '\t')) --at;
  while (true) {
    while (at > start && !is_line_end(at[-1])) --at;
    if (--count == 0 || at == start) return at;
    at -= at - start > 1 && at[-2] == '\r' && at[-1] == '\n' ? 2 : 1;
  }
}

/// Leaves the text from the returned position to `layout.end` as rows with `layout.delimiter`.
const char* prepare_text(CsvText& text, const CsvOptions& options, CsvLayout& layout) {
  const char* start = text.begin();
  const std::optional<char> declared =
      layout.has_quoted_text ? std::nullopt : declared_delimiter({start, next_line(start)});
  for (int64_t i = std::max<int64_t>(options.skip_rows.value_or(0), declared ? 1 : 0);
       i > 0 && start < text.end(); --i) {
    start = next_line(start);
  }
  layout.end = start_of_last_lines(start, text.end(), options.skip_footer.value_or(0));
  const std::optional<char> given = options.delimiter ? options.delimiter : declared;
  Warnings delimiter_warnings;
  layout.delimiter =
      given ? *given : guess_delimiter(text, start, layout.end, options, delimiter_warnings);
  if (options.delim_whitespace.value_or(given.value_or(' ') == ' ')) {
    if (const auto lines =
            split_at_spaces(text, start, layout.end, layout.delimiter, options, layout.warnings)) {
      const std::ptrdiff_t skipped = start - text.begin();
      text.replace_rest(start, *lines);
      start = text.begin() + skipped;
      layout.end = text.end();
      layout.delimiter = '\t';
      delimiter_warnings.clear();
    }
  }
  layout.warnings.insert(layout.warnings.end(), delimiter_warnings.begin(),
                         delimiter_warnings.end());
  blank_comments(text, {layout.delimiter, layout.end}, start, options, layout.warnings);
  return start;
}

std::vector<std::string> names_of_columns(const CsvText& text, Rows rows, bool is_header,
                                          const CsvLayout& layout, const CsvOptions& options) {
  const Row& first = rows[0];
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
    return options.names;
  }
  if (is_header) return distinct_names(first, count, layout.has_quoted_text);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < count; ++i) names.push_back(std::to_string(i));
  return names;
}

void find_table(const CsvText& text, const char* start, const CsvOptions& options,
                CsvLayout& layout) {
  const CsvScanner scanner(layout.delimiter, layout.end);
  std::vector<Row> sample = read_rows(scanner, start);
  if (sample.empty()) {
    fail("{}: it is empty{}; export it again", text.name(),
         options.skip_rows.value_or(0) > 0     ? " below the lines of `skip_rows`"
         : options.skip_footer.value_or(0) > 0 ? " above the lines of `skip_footer`"
         : layout.warnings.empty()             ? ""
                                               : " but for lines taken as a `comment`");
  }
  const auto about = [&](const Row& row) {
    return text.place(row.begin) + ": " + text.shown_line(row.begin);
  };
  std::size_t titles = options.skip_rows || options.header == false ? 0 : count_title_rows(sample);
  // The header of one column and its row names looks like a title.
  if (titles > 0 && sample[titles - 1].width == 1 && options.row_names != false &&
      (options.row_names ||
       has_row_names(text, Rows(sample).subspan(titles - 1), layout.delimiter)) &&
      sample[titles].width == 2 && !sample[titles].follows_blank &&
      is_value(sample[titles].at(1))) {
    --titles;
  }
  const Rows rows = Rows(sample).subspan(titles);
  Row& first = sample[titles];
  if (titles > 0) {
    layout.warnings.push_back(
        fmt::format("{}: taken as the table's start, skipping {} above it; set the `skip_rows` "
                    "option to overrule",
                    text.place(first.begin), text.shown_line(sample[0].begin)));
  }
  if (first.bad_quote != nullptr) refuse_quote(text, first.bad_quote);

  const bool has_names_of_rows =
      options.header != false &&
      (options.row_names ? *options.row_names : has_row_names(text, rows, layout.delimiter));
  if (has_names_of_rows) {
    if (!options.row_names) {
      layout.warnings.push_back(about(first) +
                                " lacks a name, so the first column was taken as row names; set "
                                "the `row_names` option to overrule");
    }
    first.cells.insert(first.cells.begin(), "");
    ++first.width;
  }
  const bool is_header = options.header
                             ? *options.header
                             : has_names_of_rows || has_header(text, rows, layout.warnings);
  layout.names = names_of_columns(text, rows, is_header, layout, options);
  layout.body = is_header ? first.end : first.begin;
  layout.header = is_header ? first.begin : nullptr;
  layout.has_row_names = has_names_of_rows;
  layout.below_header = is_header || titles > 0 ? layout.body : start;

  Rows body = rows.subspan(is_header ? 1 : 0);
  if (!body.empty() &&
      (options.units_row ? *options.units_row : is_header && has_units_row(body))) {
    if (!options.units_row) {
      layout.warnings.push_back(about(body[0]) +
                                " was left out as part of the header; set the `units_row` option "
                                "to overrule");
    }
    layout.body = body[0].end;
    body = body.subspan(1);
  }
  if (!options.skip_footer) layout.end = find_footer(text, scanner, layout, body, layout.warnings);
  for (const Row& row : body) {
    if (row.begin < layout.end) layout.sample.push_back(row.cells);
  }
}

}  // namespace

CsvLayout find_layout(CsvText& text, const CsvOptions& given) {
  CsvOptions options = given;
  const std::optional<char> own =
      given.quoted_text == false ? std::nullopt : delimiter_of_quoted_text(text);
  if (own) {
    // There is nothing to guess in a file of our own.
    options.delimiter = given.delimiter.value_or(*own);
    options.header = given.header.value_or(true);
    options.skip_rows = given.skip_rows.value_or(0);
    options.skip_footer = given.skip_footer.value_or(0);
    options.comment = given.comment.value_or('\0');
    options.delim_whitespace = given.delim_whitespace.value_or(false);
    options.row_names = given.row_names.value_or(false);
    options.units_row = given.units_row.value_or(false);
  }
  CsvLayout layout;
  layout.has_quoted_text = given.quoted_text.value_or(own.has_value());
  find_table(text, prepare_text(text, options, layout), options, layout);
  return layout;
}

void refuse_quote(const CsvText& text, const char* at) {
  fail(
      "{}: the quote that opens {} is not closed at the end of its cell; close it, and double any "
      "quote inside the cell",
      text.place(at), text.shown_line(at));
}

}  // namespace spool::detail::io
