#include <spool/io/csv/layout/guesses.h>

#include <algorithm>

namespace spool::detail::io {
namespace {

/// Whether a single name is followed by lines such as "1,5" or "$1,250.00", where the comma need
/// not be a delimiter.
bool is_column_of_values(Rows rows) {
  if (rows.size() < 2 || rows[0].width != 1) return false;
  const bool is_split_once = commonest_width(rows).width == 2;
  return std::all_of(rows.begin() + 1, rows.end(), [&](const Row& row) {
    const std::string_view line = row.first_line();
    return kind_of(line) != CellKind::word &&
           (is_split_once || row.width == 1 || !consists_of(line, "0123456789,"));
  });
}

}  // namespace

char guess_delimiter(const CsvText& text, const char* start, const char* end,
                     const CsvOptions& options, Warnings& warnings) {
  char best = ',';
  double best_score = 0;
  // The comma is last and loses ties, since it is the likeliest to occur inside cells.
  for (const char delimiter : {'\t', ';', '|', ','}) {
    if (delimiter == options.comment) continue;
    const std::vector<Row> rows = read_uncommented_rows({delimiter, end}, start, options.comment);
    const CommonWidth common = commonest_width(rows);
    if (common.rows == 0) continue;
    if (delimiter == ',' && best_score == 0 && is_column_of_values(rows)) {
      if (!options.decimal) {
        warnings.push_back(fmt::format(
            "{}: read as one column with decimal commas or thousands; set the `delimiter` option "
            "if it is several",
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

}  // namespace spool::detail::io
