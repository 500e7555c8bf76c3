#include <spool/io/csv/layout/layout.h>
#include <spool/io/csv/layout/rows.h>
#include <spool/io/table/amounts.h>
#include <spool/io/table/dates.h>

#include <algorithm>
#include <map>

namespace spool::detail::io {
namespace {

constexpr std::size_t sampled_cells = 200'000;

/// `is_skipped` is asked about each line's start, and told whether a row came before it.
template <class IsSkipped>
std::vector<Row> read_rows_but(const CsvScanner& scanner, const char* at, std::size_t max_rows,
                               const IsSkipped& is_skipped) {
  std::vector<Row> rows;
  std::size_t cells = 0;
  bool follows_blank = false;
  while (at < scanner.end() && rows.size() < max_rows &&
         (cells < sampled_cells || rows.size() < 4)) {
    if (const char* const end = scanner.end_of_blank_cells(at)) {
      at = past_line_end(end);
      follows_blank = true;
    } else if (is_skipped(at, !rows.empty())) {
      at = next_line(at);
    } else {
      rows.push_back(read_row(scanner, at));
      rows.back().follows_blank = std::exchange(follows_blank, false);
      cells += rows.back().cells.size();
      at = rows.back().end;
    }
  }
  return rows;
}

/// As in "#,name", above a row of the same width.
bool starts_with_hash_column(const CsvScanner& scanner, const char* line) {
  if (line[1] != scanner.delimiter()) return false;
  const Row row = read_row(scanner, line);
  return row.filled > 1 && row.end < scanner.end() && read_row(scanner, row.end).width == row.width;
}

}  // namespace

std::string_view Row::label() const {
  for (const std::string_view cell : cells) {
    if (!cell.empty()) return trim(inside_of(cell));
  }
  return trim(first_line());
}

bool Row::is_padded() const {
  return std::any_of(cells.begin(), cells.end(), [&](const std::string_view& cell) {
    return &cell != &cells[0] && !cell.empty() && cell.data()[-1] == ' ';
  });
}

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

std::vector<Row> read_rows(const CsvScanner& scanner, const char* at, std::size_t max_rows) {
  return read_rows_but(scanner, at, max_rows, [](const char*, bool) { return false; });
}

std::vector<Row> read_uncommented_rows(const CsvScanner& scanner, const char* at,
                                       std::optional<char> comment) {
  std::vector<Row> rows =
      read_rows_but(scanner, at, sampled_rows, [&](const char* line, bool follows_row) {
        if (comment) return *scanner.skip_spaces(line) == *comment;
        return has_spaced_hash(scanner.skip_spaces(line)) ||
               (*line == '#' && !follows_row && !starts_with_hash_column(scanner, line));
      });
  return rows.empty() ? read_rows(scanner, at) : rows;
}

bool has_spaced_hash(const char* line) {
  return line[0] == '#' && std::strchr("# \r\n", line[1]) != nullptr;
}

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

bool has_several_columns(Rows rows) {
  return std::any_of(rows.begin(), rows.end(), [](const Row& row) { return row.cells.size() > 1; });
}

CellKind kind_of(std::string_view text) {
  const std::optional<Amount> amount = split_amount(text);
  if (amount && amount->unit_kind != UnitKind::other && amount->is_number()) {
    return amount->unit_kind == UnitKind::per_cent ? CellKind::per_cent : CellKind::number;
  }
  if (parse_boolean(text)) return CellKind::number;
  if (is_marker_among_numbers(text) || is_missing_mark(text)) return CellKind::missing;
  const std::optional<SpelledDate> date = parse_date(text);
  return date && date->is_valid() ? CellKind::date : CellKind::word;
}

CellKind kind_of_column(Rows rows, std::size_t column) {
  int balance = 0;
  CellKind kind = CellKind::word;
  for (const Row& row : rows.first(std::min<std::size_t>(rows.size(), 20))) {
    // In a short file, what is below the table would outvote it.
    if (column == 0 && (is_total_label(row.at(0)) || starts_like_note(row.at(0)) ||
                        (row.cells.size() == 1 && rows[0].cells.size() > 1))) {
      continue;
    }
    const CellKind own = kind_of(row.at(column));
    if (own != CellKind::missing) balance += is_value(own) ? 1 : -1;
    if (is_value(own)) kind = own;
  }
  return balance > 0 ? kind : CellKind::word;
}

std::vector<CellKind> kinds_of_columns(Rows rows, std::size_t count) {
  std::vector<CellKind> kinds;
  for (std::size_t i = 0; i < count; ++i) kinds.push_back(kind_of_column(rows, i));
  return kinds;
}

bool has_value_in_place(const Row& row, std::span<const CellKind> kinds) {
  for (std::size_t i = 0; i < std::min(row.cells.size(), kinds.size()); ++i) {
    if (is_value(kinds[i]) && is_value(row.at(i))) return true;
  }
  return false;
}

bool is_bare_total_label(std::string_view text) {
  if (text.size() > 40) return false;
  const std::string folded = fold_case(text.substr(0, text.find_first_of(":(")));
  return is_among(
      trim(folded),
      {"total",  "totals",    "grand total",    "sum",           "subtotal",      "summe",
       "gesamt", "insgesamt", "gesamtergebnis", "total général", "total general", "totale",
       "totaal", "totalt",    "somme",          "suma",          "razem",         "итого",
       "всего",  "合计",      "总计",           "合計",          "総計",          "합계"});
}

bool is_total_label(std::string_view text) {
  if (text.size() > 40) return false;
  const std::string folded = fold_case(trim(text.substr(0, text.find(':'))));
  return folded.starts_with("total ") || folded.ends_with(" total") || is_bare_total_label(text);
}

bool starts_like_note(std::string_view text) {
  for (const std::string_view start : {"©", "```", "\x1A"}) {
    if (text.starts_with(start)) return true;
  }
  const std::size_t colon = text.substr(0, 20).find(':');
  return colon != std::string_view::npos &&
         is_among(trim(fold_case(text.substr(0, colon))),
                  {"source",       "sources",   "data source", "note",    "notes",
                   "footnote",     "footnotes", "remark",      "remarks", "last update",
                   "last updated", "generated", "exported",    "quelle",  "anmerkung",
                   "stand",        "fuente",    "fonte",       "nota",    "bron"});
}

std::size_t count_words(std::string_view text) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    count += text[i] != ' ' && (i == 0 || text[i - 1] == ' ');
  }
  return count;
}

}  // namespace spool::detail::io
