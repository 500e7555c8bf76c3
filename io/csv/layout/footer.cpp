// Guesses which of the last rows are notes and totals. A row that could be damaged data is left in,
// so that reading it is an error.

#include <spool/io/csv/layout/guesses.h>

#include <algorithm>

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
  NoteGuess(std::span<const CellKind> kinds, bool is_padded)
      : kinds_(kinds), is_padded_(is_padded) {}

  /// `is_apart` says that a blank line separates it from the table.
  bool is_note(const Row& row, bool is_apart) const {
    const std::string_view label = row.label();
    const std::size_t width = kinds_.size();
    const bool is_short = row.width < width;
    const bool is_full = !is_short && row.cells.size() <= width && row.bad_quote == nullptr;
    if (is_short && label.size() >= 3 && consists_of(label, "-=_*")) return true;
    if (kind_of(label) != CellKind::word) return false;

    const bool has_keyword =
        starts_like_note(label) || (is_apart && starts_like_note(std::string(label) + ':'));
    const bool has_value = has_value_in_place(row, kinds_);
    // A code such as "A7" may stand among numbers.
    const bool is_misplaced = is_value(kinds_[0]) && !row.at(0).empty() && !is_digit(label[0]) &&
                              (!has_digit(label) || count_words(label) > 1);
    const bool is_prose = has_keyword || count_words(label) >= 4 ||
                          label.find(": ") != std::string_view::npos ||
                          label.find_first_of("*(") == 0;
    // As in "Source: ONS, 2024", whose comma makes it fit.
    if (row.is_padded() && !is_padded_ && (has_keyword || (is_apart && is_prose))) return true;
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

  /// For rows whose first follows a blank line, or starts like a note.
  bool is_block_of_notes(Rows block) const {
    const bool has_value_columns =
        std::any_of(kinds_.begin(), kinds_.end(), [](CellKind kind) { return is_value(kind); });
    const auto belongs = [&](const Row& row) {
      return is_note(row, true) ||
             (has_value_columns && !has_value_in_place(row, kinds_) && row.bad_quote == nullptr);
    };
    const auto is_more_than_label = [&](const Row& row) {
      return row.filled > 1 || is_note(row, true);
    };
    const bool has_heading =
        block[0].filled == 1 && std::any_of(block.begin(), block.end(), is_more_than_label);
    return (is_note(block[0], true) || has_heading) &&
           std::all_of(block.begin(), block.end(), belongs);
  }

 private:
  std::span<const CellKind> kinds_;
  bool is_padded_;
};

/// The rows of `tail` above the notes.
Rows without_notes(Rows tail, const NoteGuess& guess, bool is_double_spaced) {
  const auto starts_block = [&](const Row& row) {
    return (row.follows_blank && !is_double_spaced) ||
           (starts_like_note(row.label()) && guess.is_note(row, false));
  };
  while (!tail.empty()) {
    std::size_t first = tail.size() - 1;
    while (first > 0 && !starts_block(tail[first])) --first;
    if (first > 0 && guess.is_block_of_notes(tail.subspan(first))) {
      tail = tail.first(first);
      continue;
    }
    const std::size_t size = tail.size();
    while (!tail.empty() && guess.is_note(tail.back(), false)) tail = tail.first(tail.size() - 1);
    if (tail.size() == size) break;
  }
  return tail;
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
  const Rows rows = without_notes(tail, {kinds, body[0].is_padded()}, is_double_spaced);
  if (rows.empty()) return scanner.end();

  const std::size_t kept = count_rows_above_totals(text, layout, body, rows, kinds, warnings);
  const auto leave_out = [&](std::size_t from, std::size_t to, std::string_view what) {
    if (from == to) return;
    warnings.push_back(
        fmt::format("{}: left out {}{} as {}; set the `skip_footer` option to overrule",
                    text.place(tail[from].begin), text.shown_line(tail[from].begin),
                    to - from > 1 ? fmt::format(" and {} more", to - from - 1) : "", what));
  };
  leave_out(kept, rows.size(), "totals");
  leave_out(rows.size(), tail.size(), "notes");
  const char* const end = kept < tail.size() ? tail[kept].begin : scanner.end();
  report_unmarked_totals(text, {layout.delimiter, end}, body, rows[kept - 1], warnings);
  return end;
}

}  // namespace spool::detail::io
