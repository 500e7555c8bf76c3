// Tells a row of totals from a sample whose name is "Total Recall", or just "Total".

#include <spool/io/csv/layout/guesses.h>
#include <spool/io/table/amounts.h>

#include <algorithm>
#include <cmath>

namespace spool::detail::io {
namespace {

/// How the first few numbers of a row compare with the sums of their columns.
struct Comparison {
  int64_t rows = 0;
  int columns = 0;
  int equal = 0;
  /// Equal or larger, as where some figures are withheld.
  int covering = 0;

  /// The other columns may be averages, and a sum of many rows is seldom matched by chance.
  bool is_likely() const { return equal > 0 && (2 * equal >= columns || rows >= 5); }
  bool is_certain() const { return equal == columns && rows > 1 && rows * equal > 2; }
};

/// With the rows from `at` to the scanner's end. The decimal mark is not known yet, so either will
/// do.
Comparison compare_with_sums(const Row& totals, const CsvScanner& scanner, const char* at) {
  struct Sum {
    std::size_t column;
    char decimal;
    double expected;
    double found = 0;
  };
  const auto value_of = [](std::string_view text, char decimal) {
    const std::optional<Amount> amount = split_amount(text);
    return (amount ? amount->value(decimal) : std::nullopt).value_or(Number{}).value;
  };
  Comparison result;
  std::vector<Sum> sums;
  for (std::size_t i = 0; i < totals.cells.size() && result.columns < 4; ++i) {
    const std::size_t known = sums.size();
    for (const char decimal : {'.', ','}) {
      if (const double total = value_of(totals.at(i), decimal); total != 0) {
        sums.push_back({i, decimal, total});
      }
    }
    result.columns += sums.size() > known;
  }
  while (at < scanner.end() && !sums.empty()) {
    const Row row = read_row(scanner, at);
    at = row.end;
    result.rows += row.filled > 0;
    for (Sum& sum : sums) sum.found += value_of(row.at(sum.column), sum.decimal);
  }
  const auto count_columns = [&](const auto& holds) {
    std::vector<std::size_t> columns;
    for (const Sum& sum : sums) {
      if (holds(sum)) columns.push_back(sum.column);
    }
    return static_cast<int>(std::unique(columns.begin(), columns.end()) - columns.begin());
  };
  // Published figures are rounded.
  const auto is_equal = [](const Sum& sum) {
    return std::abs(sum.found - sum.expected) <= 0.005 * std::abs(sum.expected);
  };
  result.equal = count_columns(is_equal);
  result.covering = result.columns - count_columns([&](const Sum& sum) {
                      return !is_equal(sum) && sum.found > sum.expected;
                    });
  return result;
}

bool may_label_totals(std::string_view text) {
  return is_total_label(text) || equals_ignoring_case(text, "all");
}

bool is_summary_label(std::string_view text) {
  return may_label_totals(text) || is_among(fold_case(text.substr(0, 20)),
                                            {"mean", "average", "median", "min", "max", "count"});
}

bool fill_column(Rows rows, std::size_t column, const Row& except) {
  return std::all_of(rows.begin(), rows.end(), [&](const Row& row) {
    return row.begin >= except.begin || !row.at(column).empty();
  });
}

/// Whether a row labelled "Total" is unlike the samples, whatever its numbers are.
bool stands_out(const Row& row, Rows body, std::span<const CellKind> kinds) {
  if (!has_value_in_place(row, kinds)) return false;
  if (row.label().ends_with(':') || (row.follows_blank && !body.back().follows_blank)) return true;
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    const bool is_summed = kinds[i] == CellKind::number || kinds[i] == CellKind::per_cent;
    if (!is_summed && row.at(i).empty() && fill_column(body, i, row)) return true;
  }
  return false;
}

bool holds_totals(const Row& row, const CsvLayout& layout, Rows body,
                  std::span<const CellKind> kinds) {
  const std::string_view label = row.label();
  if (is_total_label(label) && is_value(kinds[0]) && !row.at(0).empty()) return true;
  const Comparison sums = compare_with_sums(row, {layout.delimiter, row.begin}, layout.body);
  const auto is_above = [&](const Row& other) { return other.begin < row.begin; };
  const Rows above(body.begin(), std::find_if_not(body.begin(), body.end(), is_above));
  // In a statistics office's long table, "Total" is a level like any other.
  const bool is_level = std::any_of(above.begin(), above.end(),
                                    [&](const Row& other) { return other.label() == label; });
  if (is_level || above.empty() || !is_bare_total_label(label)) return sums.is_certain();
  return sums.is_likely() || (sums.rows > 1 && sums.covering == sums.columns) ||
         stands_out(row, above, kinds);
}

}  // namespace

std::size_t count_rows_above_totals(const CsvText& text, const CsvLayout& layout, Rows body,
                                    Rows tail, std::span<const CellKind> kinds,
                                    Warnings& warnings) {
  // Each candidate costs a pass over the table.
  constexpr std::size_t max_summaries = 8;
  std::size_t first = tail.size();
  while (first > 1 && tail.size() - first < max_summaries && kinds.size() > 1 &&
         is_summary_label(tail[first - 1].label())) {
    --first;
  }
  const Row* doubtful = nullptr;
  for (std::size_t i = first; i < tail.size(); ++i) {
    if (!may_label_totals(tail[i].label())) continue;
    // A row such as "Max" above the totals is a summary if they do not count it.
    if (i > first && compare_with_sums(tail[i], {layout.delimiter, tail[first].begin}, layout.body)
                         .is_likely()) {
      return first;
    }
    if (holds_totals(tail[i], layout, body, kinds)) return i;
    doubtful = &tail[i];
  }
  if (doubtful != nullptr) {
    warnings.push_back(fmt::format(
        "{}: {} could be totals, but was read as a row; the `skip_footer` option leaves it out",
        text.place(doubtful->begin), text.shown_line(doubtful->begin)));
  }
  return tail.size();
}

void report_unmarked_totals(const CsvText& text, const CsvScanner& scanner, Rows body,
                            const Row& last, Warnings& warnings) {
  const auto report = [&](const Row& row, const char* others) {
    warnings.push_back(fmt::format(
        "{}: {} is the sum of the rows {}, but was read as a row; remove it if it is no sample",
        text.place(row.begin), text.shown_line(row.begin), others));
  };
  if (is_total_label(body[0].label()) &&
      compare_with_sums(body[0], scanner, body[0].end).is_likely()) {
    report(body[0], "below");
  }
  if (last.at(0).empty() && fill_column(body, 0, last) &&
      compare_with_sums(last, {scanner.delimiter(), last.begin}, body[0].begin).is_certain()) {
    report(last, "above");
  }
}

}  // namespace spool::detail::io
