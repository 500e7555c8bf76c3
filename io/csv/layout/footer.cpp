// Guesses which of the last rows are notes and totals. A row that could be damaged data is left in,
// so that reading it is an error.

#include <spool/io/csv/layout/guesses.h>
#include <spool/io/table/amounts.h>

#include <algorithm>
#include <cmath>

namespace spool::detail::io {
namespace {

constexpr int64_t max_footer_bytes = 1 << 14;

/// The start of a row near the end.
const char* start_of_tail(const CsvScanner& scanner, const char* body) {
  if (scanner.end() - body <= max_footer_bytes) return body;
  const char* target = scanner.end() - max_footer_bytes;
  while (target > body && !is_line_end(*target)) --target;
  if (target == body) return body;
  // Unless a quoted cell spans lines here, there is no need to follow the quotes from the top.
  for (const char* line = next_line(target); line < scanner.end(); line = next_line(line)) {
    if (std::count(line, line_end(line), '"') % 2 != 0) return scanner.row_after(body, target);
  }
  return next_line(target);
}

class NoteGuess {
 public:
  explicit NoteGuess(std::span<const CellKind> kinds) : kinds_(kinds) {}

  /// `is_apart` says that a blank line separates it from the table.
  bool is_note(const Row& row, bool is_apart) const {
    const std::string_view label = row.label();
    const std::size_t width = kinds_.size();
    const bool is_short = row.width < width;
    const bool is_full = !is_short && row.cells.size() <= width && row.bad_quote == nullptr;
    if (is_short && label.size() >= 3 && consists_of(label, "-=_*")) return true;
    if (kind_of(label) != CellKind::word) return false;

    const bool has_keyword = starts_like_note(label);
    const bool has_value = has_value_in_place(row, kinds_);
    const bool is_misplaced = is_value(kinds_[0]) && !row.at(0).empty() && !is_digit(label[0]);
    const bool is_prose = has_keyword || count_words(label) >= 4 ||
                          label.find(": ") != std::string_view::npos ||
                          label.find_first_of("*(") == 0;
    if (!is_full) {
      if (has_keyword || (is_short && is_total_label(label))) return true;
      if (is_short) return is_apart || (!has_value && (is_prose || is_misplaced));
      return (is_misplaced || (is_apart && is_prose)) && !has_value && row.bad_quote == nullptr &&
             (is_apart || is_prose);
    }
    if (has_keyword && (is_apart || is_misplaced || (row.filled == 1 && width > 1))) return true;
    // Such as a closing balance below dates.
    if (is_misplaced) return is_apart || (is_prose && row.filled == 1);
    if (has_value) return false;
    return is_apart && is_prose && row.filled == 1 && width > 1;
  }

  /// For rows with a blank line above the first.
  bool is_block_of_notes(Rows block) const {
    const bool has_value_columns =
        std::any_of(kinds_.begin(), kinds_.end(), [](CellKind kind) { return is_value(kind); });
    const auto belongs = [&](const Row& row) {
      return is_note(row, true) ||
             (has_value_columns && !has_value_in_place(row, kinds_) && row.bad_quote == nullptr);
    };
    return (is_note(block[0], true) || (block.size() > 1 && block[0].filled == 1)) &&
           std::all_of(block.begin(), block.end(), belongs);
  }

 private:
  std::span<const CellKind> kinds_;
};

/// The rows of `tail` above the notes.
Rows without_notes(Rows tail, std::span<const CellKind> kinds, bool is_double_spaced) {
  const NoteGuess guess(kinds);
  while (!tail.empty()) {
    std::size_t first = tail.size() - 1;
    while (first > 0 && !tail[first].follows_blank) --first;
    if (first > 0 && !is_double_spaced && guess.is_block_of_notes(tail.subspan(first))) {
      tail = tail.first(first);
      continue;
    }
    const std::size_t size = tail.size();
    while (!tail.empty() && guess.is_note(tail.back(), false)) tail = tail.first(tail.size() - 1);
    if (tail.size() == size) break;
  }
  return tail;
}

bool is_summary_label(std::string_view text) {
  return is_total_label(text) ||
         is_among(fold_case(text.substr(0, 20)),
                  {"all", "mean", "average", "median", "min", "max", "count"});
}

/// Whether enough of the row's numbers are the sums of the cells above `end`. The decimal mark is
/// not known yet, so either will do.
bool holds_sums(const Row& totals, const char* at, const char* end, char delimiter) {
  struct Sum {
    std::size_t column;
    char decimal;
    double expected;
    double found = 0;
  };
  const auto value_of = [](std::string_view text, char decimal) {
    const std::optional<Amount> amount = split_amount(text);
    return amount ? amount->value(decimal) : std::nullopt;
  };
  std::vector<Sum> sums;
  std::size_t columns = 0;
  for (std::size_t i = 0; i < totals.cells.size() && columns < 4; ++i) {
    const std::size_t known = sums.size();
    for (const char decimal : {'.', ','}) {
      const std::optional<Number> total = value_of(totals.at(i), decimal);
      if (total && total->value != 0) sums.push_back({i, decimal, total->value});
    }
    columns += sums.size() > known;
  }
  const CsvScanner scanner(delimiter, end);
  int64_t count = 0;
  while (at < end && !sums.empty()) {
    const Row row = read_row(scanner, at);
    at = row.end;
    if (row.filled == 0) continue;
    ++count;
    for (Sum& sum : sums)
      sum.found += value_of(row.at(sum.column), sum.decimal).value_or(Number{}).value;
  }
  // Published figures are rounded.
  std::erase_if(sums, [](const Sum& sum) {
    return !(std::abs(sum.found - sum.expected) <= 0.005 * std::abs(sum.expected));
  });
  const auto same_column = [](const Sum& a, const Sum& b) { return a.column == b.column; };
  const std::size_t matches = std::unique(sums.begin(), sums.end(), same_column) - sums.begin();
  // The other columns may be averages, and a sum of many rows is seldom matched by chance.
  return matches > 0 && (2 * matches >= columns || count >= 5);
}

}  // namespace

const char* find_footer(const CsvText& text, const CsvScanner& scanner, const CsvLayout& layout,
                        Rows body, Warnings& warnings) {
  const std::vector<Row> tail = read_rows(scanner, start_of_tail(scanner, layout.body), SIZE_MAX);
  if (body.empty() || tail.empty()) return scanner.end();
  const auto follows_blank = [](const Row& row) { return row.follows_blank; };
  const bool is_double_spaced =
      body.size() > 2 && std::all_of(body.begin(), body.begin() + 3, follows_blank);
  const std::vector<CellKind> kinds = kinds_of_columns(
      Rows(body.begin(), is_double_spaced
                             ? body.end()
                             : std::find_if(body.begin() + 1, body.end(), follows_blank)),
      layout.names.size());
  const Rows rows = without_notes(tail, kinds, is_double_spaced);
  if (rows.empty()) return scanner.end();
  const auto leave_out = [&](std::size_t from, std::size_t to, std::string_view what) {
    warnings.push_back(
        fmt::format("{}: left out {}{} as {}; set the `skip_footer` option to overrule",
                    text.place(tail[from].begin), text.shown_line(tail[from].begin),
                    to - from > 1 ? fmt::format(" and {} more", to - from - 1) : "", what));
  };

  std::size_t kept = rows.size();
  std::size_t first = kept;
  while (first > 1 && kinds.size() > 1 && is_summary_label(rows[first - 1].label())) --first;
  for (const Row& row : rows.subspan(first)) {
    const bool is_total = is_total_label(row.label());
    if (!is_total && fold_case(row.label()) != "all") continue;
    // Rows such as "Max" count as a summary only below a total.
    const auto position = static_cast<std::size_t>(&row - rows.data());
    const bool is_misplaced = is_total && is_value(kinds[0]) && !row.at(0).empty();
    if (is_misplaced || holds_sums(row, layout.body, row.begin, layout.delimiter)) {
      kept = position;
      leave_out(kept, rows.size(), "totals");
      break;
    }
    if (is_total && &row == &rows.back()) {
      warnings.push_back(fmt::format(
          "{}: {} looks like totals, but is not the sum of the rows above, so it was read as a "
          "row; the `skip_footer` option leaves it out",
          text.place(row.begin), text.shown_line(row.begin)));
    }
  }
  if (rows.size() < tail.size()) leave_out(rows.size(), tail.size(), "notes");
  const char* const end = kept < tail.size() ? tail[kept].begin : scanner.end();
  if (is_total_label(body[0].label()) && holds_sums(body[0], body[0].end, end, layout.delimiter)) {
    warnings.push_back(fmt::format(
        "{}: {} is the sum of the rows below, but was read as a row; remove it if it is no sample",
        text.place(body[0].begin), text.shown_line(body[0].begin)));
  }
  return end;
}

}  // namespace spool::detail::io
