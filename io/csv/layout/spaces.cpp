// Tables whose columns are split by runs of spaces and tabs. A line is first cut into words, and a
// style says which neighbours belong to one cell. The lines are then written again with a tab
// between cells, for the same reader as any other file.

#include <spool/io/csv/layout/guesses.h>
#include <spool/io/table/amounts.h>

#include <algorithm>
#include <map>

namespace spool::detail::io {
namespace {

constexpr std::ptrdiff_t max_sampled_bytes = 1 << 18;

/// From the first character of something in a line to just after its last.
struct Span {
  int64_t begin;
  int64_t end;
};

struct Token {
  std::string_view text;
  Span span;
  /// A tab or several spaces come before it.
  bool follows_gap;
};

struct Line {
  const char* begin;
  const char* end;
  std::vector<Token> tokens = {};
  bool has_tab = false;
  bool follows_blank = false;

  std::string_view text() const { return {begin, end}; }
  bool has_gap() const {
    return tokens.size() > 1 && std::any_of(tokens.begin() + 1, tokens.end(),
                                            [](const Token& token) { return token.follows_gap; });
  }
  bool has_value() const {
    return std::any_of(tokens.begin(), tokens.end(),
                       [](const Token& token) { return is_value(inside_of(token.text)); });
  }
  /// As a comment does in MATLAB, C or Fortran.
  bool starts_with_sign() const { return consists_of(tokens[0].text, "%/;*!"); }
  bool is_rule() const {
    return consists_of(text(), "-=+ \t") && text().find("----") != text().npos;
  }
};
using Lines = std::span<const Line>;
using Cells = std::vector<std::string_view>;

bool is_blank(char c) { return c == ' ' || c == '\t'; }

/// `comment` ends the line's tokens, unless it is NUL.
Line read_line(const CsvScanner& scanner, const char* at, char comment) {
  Line line{at, at};
  for (int64_t position = 0;;) {
    const char* const before = at;
    while (is_blank(*at)) ++at;
    if (is_line_end(*at) || *at == comment) break;
    const bool has_tab = std::find(before, at, '\t') != at;
    line.has_tab |= has_tab;
    const char* const begin = at;
    const char* const closed = *at == '"' ? scanner.past_closing_quote(at) : nullptr;
    if (closed != nullptr && (is_blank(*closed) || is_line_end(*closed))) at = closed;
    while (!is_blank(*at) && !is_line_end(*at) && *at != comment) ++at;
    const int64_t first = position + (begin - before);
    position = first + std::count_if(begin, at, [](char c) { return (c & 0xC0) != 0x80; });
    line.tokens.push_back({{begin, at}, {first, position}, has_tab || begin - before > 1});
  }
  line.end = line_end(at);
  return line;
}

void extend(std::string_view& cell, std::string_view next) {
  cell = cell.empty() ? next : std::string_view(cell.data(), next.data() + next.size());
}

enum class Style : uint8_t {
  /// Each word is a cell.
  words,
  /// The same, but a time stays with its date.
  dates_with_times,
  /// Single spaces are inside cells.
  gaps,
  /// Cells stand below one another, and may be empty.
  aligned
};

struct Spacing {
  Style style = Style::words;
  /// Of the aligned style.
  std::vector<Span> columns = {};
  std::size_t width = 0;
  /// The table's first line, and how many lines have its width.
  const Line* first = nullptr;
  std::size_t score = 0;
  std::size_t value_columns = 0;
  /// Only the counts of words speak for it.
  bool is_doubtful = false;
};

/// Empty if a word is not within one column.
Cells cut_at_columns(const Line& line, std::span<const Span> columns) {
  if (line.has_tab) return {};
  Cells cells(columns.size());
  std::size_t column = 0;
  for (const Token& token : line.tokens) {
    while (column + 1 < columns.size() && token.span.end > columns[column + 1].begin) ++column;
    if (column > 0 && token.span.begin < columns[column - 1].end) return {};
    if (token.span.begin > columns[column].end && (token.follows_gap || cells[column].empty())) {
      return {};
    }
    extend(cells[column], token.text);
  }
  return cells;
}

Cells split(const Line& line, Style style, std::span<const Span> columns = {}) {
  if (style == Style::aligned) return cut_at_columns(line, columns);
  Cells cells;
  for (const Token& token : line.tokens) {
    if (!cells.empty() && !token.follows_gap && style != Style::words) {
      std::string_view joined = cells.back();
      extend(joined, token.text);
      if (style == Style::gaps ||
          (joined.find(':') != joined.npos && kind_of(joined) == CellKind::date)) {
        cells.back() = joined;
        continue;
      }
    }
    cells.push_back(token.text);
  }
  return cells;
}

/// The stretches that no line leaves blank. One that lacks a name or values joins its neighbour.
std::vector<Span> find_columns(Lines lines) {
  struct Stretch {
    Span span;
    bool has_name;
    bool has_values;
  };
  std::vector<Stretch> all;
  for (const Line& line : lines) {
    const bool is_first = &line == &lines[0];
    if (!is_first && (line.follows_blank || starts_like_note(line.text()))) break;
    if (line.has_tab) return {};
    for (const Token& token : line.tokens) all.push_back({token.span, is_first, !is_first});
  }
  std::sort(all.begin(), all.end(),
            [](const Stretch& a, const Stretch& b) { return a.span.begin < b.span.begin; });
  const auto merge = [](const std::vector<Stretch>& stretches, const auto& belongs) {
    std::vector<Stretch> merged;
    for (const Stretch& next : stretches) {
      if (merged.empty() || !belongs(merged.back(), next)) {
        merged.push_back(next);
        continue;
      }
      Stretch& last = merged.back();
      last = {{last.span.begin, std::max(last.span.end, next.span.end)},
              last.has_name || next.has_name,
              last.has_values || next.has_values};
    }
    return merged;
  };
  all = merge(all, [](const Stretch& a, const Stretch& b) { return b.span.begin <= a.span.end; });
  all = merge(all, [](const Stretch& a, const Stretch& b) {
    return b.span.begin == a.span.end + 1 && (!b.has_name || !b.has_values || !a.has_values);
  });
  std::vector<Span> columns;
  for (const Stretch& stretch : all) {
    // Only an index column has no name.
    if (!stretch.has_name && !columns.empty()) return {};
    columns.push_back(stretch.span);
  }
  return columns;
}

/// Such as "12 34", which shows that a style joined two columns.
bool holds_several_numbers(std::string_view cell) {
  const std::size_t space = cell.rfind(' ');
  return space != cell.npos && consists_of(cell, "0123456789.,eE+- ") && !is_value(cell) &&
         !cell.starts_with('+') && !cell.starts_with('0') && is_value(cell.substr(space + 1)) &&
         is_value(cell.substr(0, cell.find(' ')));
}

/// Whether the words of a header are one name, as "product name" and "flight number" are.
bool is_single_name(const Line& header) {
  const std::string first = fold_case(header.tokens.front().text);
  return first.size() > 2 && first != "name" &&
         is_among(fold_case(header.tokens.back().text),
                  {"name", "title", "model", "version", "type", "number", "no", "code", "id",
                   "address", "phone"});
}

/// Whether the line is one date, amount or telephone number.
bool is_single_value(const Line& line, bool may_be_phone) {
  const std::string_view text = trim(line.text());
  if (line.has_gap()) return false;
  if (consists_of(text, "0123456789+ ")) {
    const bool has_leading_zero = text.size() > 1 && text[0] == '0' && is_digit(text[1]);
    return text.rfind('+') == 0 || (may_be_phone && has_leading_zero);
  }
  const std::optional<Amount> amount = split_amount(text);
  return kind_of(text) == CellKind::date ||
         (amount && amount->unit_kind == UnitKind::currency && amount->is_number());
}

/// Finds a table among the lines with one style, and says how well the style suits it.
class Trial {
 public:
  Trial(Lines lines, Style style, std::vector<Span> columns = {})
      : lines_(lines), spacing_{style, std::move(columns)} {
    std::map<std::size_t, std::size_t> counts;
    for (const Line& line : lines) {
      cells_.push_back(split(line, style, spacing_.columns));
      if (!starts_like_note(line.text())) ++counts[cells_.back().size()];
    }
    std::size_t most = 0;
    for (const auto& [width, count] : counts) {
      if (width > 1 && count >= most) {
        spacing_.width = width;
        most = count;
      }
    }
  }

  std::optional<Spacing> judge(bool is_expected) {
    if (spacing_.width == 0) return {};
    find_rows();
    if (rows_.empty() && !is_expected) return {};
    for (std::size_t i = 0; i < spacing_.width; ++i) {
      const auto joins_two = [&](std::size_t row) { return holds_several_numbers(cells_[row][i]); };
      const auto has_value = [&](std::size_t row) { return is_value(inside_of(cells_[row][i])); };
      if (std::any_of(rows_.begin(), rows_.end(), joins_two)) return {};
      spacing_.value_columns += holds_for_most(has_value);
    }
    if (!is_expected && !is_plausible()) return {};
    return spacing_;
  }

 private:
  bool fits(std::size_t i) const {
    return i < lines_.size() && cells_[i].size() == spacing_.width &&
           !starts_like_note(lines_[i].text());
  }

  template <class Predicate>
  bool holds_for_most(const Predicate& holds) const {
    return 2 * std::count_if(rows_.begin(), rows_.end(), holds) > std::ssize(rows_);
  }

  void find_rows() {
    std::size_t& first = first_;
    while (!fits(first)) ++first;
    // A title may have as many words as the table has columns.
    const auto is_title = [&](std::size_t i) {
      if (i + 2 >= lines_.size()) return false;
      if (!fits(i + 1) || lines_[i + 1].follows_blank)
        return !lines_[i + 1].has_value() && fits(i + 2);
      const bool has_units = lines_[i + 1].tokens.back().text.find_first_of("[(") == 0;
      return !lines_[i + 1].has_value() && lines_[i + 2].has_value() && !has_units &&
             !lines_[i].has_gap();
    };
    if (is_title(first)) {
      do {
        ++first;
      } while (!fits(first));
    }
    has_header_ = !lines_[first].has_value();
    for (std::size_t i = first; i < lines_.size(); ++i) {
      spacing_.score += fits(i);
      if (fits(i) && (i > first || !has_header_)) rows_.push_back(i);
    }
    has_row_names_ = !has_header_ && first > 0 && !lines_[first].follows_blank &&
                     cells_[first - 1].size() + 1 == spacing_.width &&
                     !lines_[first - 1].has_value() && !lines_[first - 1].starts_with_sign();
    spacing_.first = &lines_[first - has_row_names_];
  }

  /// A column of text has spaces too, so the evidence must be strong.
  bool is_plausible() {
    const auto is_note = [](const Line& line) {
      return line.follows_blank || starts_like_note(line.text());
    };
    const auto past_last = std::find_if(lines_.begin() + rows_.back() + 1, lines_.end(), is_note);
    const std::size_t extent = past_last - lines_.begin() - first_;
    const bool has_titles = spacing_.first != &lines_[0] && !spacing_.first->follows_blank;
    if (2 * spacing_.score <= extent || first_ > max_title_rows) return false;
    const bool has_single_name = has_header_ && is_single_name(lines_[first_]);
    const auto is_single = [&](std::size_t i) {
      return is_single_value(lines_[i], !has_header_ || has_single_name);
    };
    if (holds_for_most(is_single)) return false;
    const auto has_quotes = [](const Line& line) {
      return line.tokens.size() > 1 && line.tokens[0].text.starts_with('"') &&
             line.tokens[0].text.ends_with('"');
    };
    const bool is_laid_out = holds_for_most([&](std::size_t i) { return lines_[i].has_gap(); }) ||
                             has_quotes(*spacing_.first);
    if (is_laid_out) return spacing_.value_columns > 0 || (!has_titles && spacing_.score == extent);

    // As in "3 - 1" and "10 x 20".
    for (std::size_t column = 1; column + 1 < spacing_.width; ++column) {
      const auto joins = [&](std::size_t i) {
        return is_among(cells_[i][column], {"-", "x", "/", ":", "to"});
      };
      if (!has_header_ && std::all_of(rows_.begin(), rows_.end(), joins)) return false;
    }
    // A name above lines such as "1 250 000" or "12 Main Street" is one column.
    const auto has_reals = [&](std::size_t i) {
      return lines_[i].text().find('.') != std::string_view::npos;
    };
    if (!has_header_ && first_ > 0 && !lines_[first_].follows_blank) {
      const auto is_number = [&](std::size_t i) { return is_value(lines_[i].text()); };
      const bool is_named_alone = lines_[first_ - 1].tokens.size() == 1;
      return spacing_.value_columns >= (is_named_alone ? spacing_.width : 2) &&
             !holds_for_most(is_number) &&
             (holds_for_most(has_reals) || lines_[first_ - 1].starts_with_sign() ||
              (has_row_names_ && !is_named_alone));
    }
    if (spacing_.value_columns >= 2) return true;
    // As in "Pix 12" and "12 Main". Below "age name", the words are the name.
    const auto ends_in_value = [&](std::size_t i) { return is_value(cells_[i].back()); };
    if (has_single_name &&
        (holds_for_most(ends_in_value) || equals_ignoring_case(cells_[first_].back(), "address"))) {
      return false;
    }
    // As in "Room 12" and "Room 15", or "5 kg" and "7 kg".
    const auto is_constant = [&](std::size_t column) {
      const auto is_same = [&](std::size_t i) {
        return cells_[i][column] == cells_[rows_[0]][column];
      };
      return rows_.size() > 1 && std::all_of(rows_.begin(), rows_.end(), is_same);
    };
    const auto has_value = [&](std::size_t i) {
      return std::any_of(cells_[i].begin(), cells_[i].end(),
                         [](std::string_view cell) { return kind_of(cell) != CellKind::word; });
    };
    if (!std::all_of(rows_.begin(), rows_.end(), has_value)) return false;
    spacing_.is_doubtful = true;
    return spacing_.value_columns == 1 && has_header_ && !has_titles && spacing_.score == extent &&
           !is_constant(0) && !is_constant(spacing_.width - 1);
  }

  Lines lines_;
  Spacing spacing_;
  std::vector<Cells> cells_;
  /// The first line of the table's width, and those of them that are data.
  std::size_t first_ = 0;
  std::vector<std::size_t> rows_;
  bool has_header_ = false;
  bool has_row_names_ = false;
};

std::optional<Spacing> best_spacing(Lines lines, bool is_expected) {
  std::optional<Spacing> best;
  const auto consider = [&](Trial trial) {
    const std::optional<Spacing> next = trial.judge(is_expected);
    const auto rank = [](const Spacing& s) { return std::pair(s.score, s.value_columns); };
    if (next && (!best || rank(*next) >= rank(*best))) best = next;
  };
  consider({lines, Style::dates_with_times});
  consider({lines, Style::words});
  if (std::none_of(lines.begin(), lines.end(), [](const Line& line) { return line.has_gap(); })) {
    return best;
  }
  std::size_t top = 0;
  std::vector<Span> columns = find_columns(lines);
  for (std::size_t i = 1; i + 1 < lines.size() && i <= max_title_rows; ++i) {
    if (lines[i].has_value() || !(lines[i + 1].has_value() || lines[i].follows_blank)) continue;
    if (std::vector<Span> below = find_columns(lines.subspan(i)); below.size() > columns.size()) {
      columns = std::move(below);
      top = i;
    }
    break;
  }
  if (columns.size() > 1) consider({lines.subspan(top), Style::aligned, std::move(columns)});
  consider({lines, Style::gaps});
  return best;
}

/// Whether the scanner's delimiter explains the lines at least as well.
bool is_better(const CsvScanner& scanner, Rows rows, const Spacing& spacing, Lines lines) {
  const char delimiter = scanner.delimiter();
  if (!has_several_columns(rows)) return false;
  const CommonWidth common = commonest_width(rows);
  const auto has_width = [&](const Row& row) { return row.width == common.width; };
  const auto first = std::find_if(rows.begin(), rows.end(), has_width);
  if (first == rows.end()) return false;
  if (first->begin < spacing.first->begin && 2 * common.rows > rows.size()) return true;
  const auto sampled =
      static_cast<std::size_t>(std::count_if(lines.begin(), lines.end(), [&](const Line& line) {
        return has_width(read_row(scanner, line.begin));
      }));
  if (delimiter == '\t') {
    const bool has_runs = first->begin == spacing.first->begin &&
                          first->filled < first->cells.size() && first->filled == spacing.width;
    const bool mixes_spaces =
        spacing.width > common.width &&
        std::any_of(first->cells.begin(), first->cells.end(), holds_several_numbers);
    return spacing.score + (has_runs || mixes_spaces ? 1 : 0) <= sampled;
  }
  // The other delimiters may occur only inside cells, as in "1,5" or "Smith, John".
  std::size_t split_lines = 0;
  for (const Line& line : lines.subspan(spacing.first - lines.data())) {
    const auto is_split = [&](const Token& token) {
      const bool is_quoted =
          token.text.starts_with('"') &&
          scanner.past_closing_quote(token.text.data()) == token.text.data() + token.text.size();
      return !is_quoted && token.text.find(delimiter) != token.text.npos &&
             (token.text.ends_with(delimiter) || !is_value(token.text));
    };
    if (std::none_of(line.tokens.begin(), line.tokens.end(), is_split)) continue;
    if (&line == spacing.first) return true;
    ++split_lines;
  }
  return spacing.score < sampled || (2 * split_lines > spacing.score && !spacing.first->has_gap());
}

/// In the table's style, or else in any that gives a row of its width.
Cells cells_of(const Line& line, const Spacing& spacing) {
  Cells cells = split(line, spacing.style, spacing.columns);
  const bool is_short_header = line.begin == spacing.first->begin && !cells.empty();
  if (cells.size() == spacing.width || is_short_header) return cells;
  for (const Style style : {Style::gaps, Style::dates_with_times, Style::words}) {
    if (Cells other = split(line, style); other.size() == spacing.width) return other;
  }
  return cells.empty() ? split(line, Style::gaps) : cells;
}

bool may_be_comment(const Line& line, const CsvOptions& options) {
  return !options.comment && has_spaced_hash(line.tokens[0].text.data());
}

/// The names in a line such as "# x y" above rows without a header, as NumPy writes them.
Cells names_in_comment(Line line, const Spacing& spacing) {
  if (!spacing.first->has_value() || line.has_value() || line.tokens[0].text != "#") return {};
  // A column may be named "#".
  for (int dropped = 0; dropped < 2; ++dropped) {
    for (const Style style : {Style::gaps, Style::words}) {
      Line names = line;
      if (dropped == 0) names.tokens.erase(names.tokens.begin());
      if (Cells cells = split(names, style); cells.size() == spacing.width) return cells;
    }
    if (!line.has_gap()) break;
  }
  return {};
}

std::string with_tabs(const CsvScanner& scanner, const char* at, const Spacing& spacing,
                      const CsvOptions& options) {
  std::string text;
  text.reserve(scanner.end() - at);
  while (at < scanner.end()) {
    const Line line = read_line(scanner, at, options.comment.value_or('\0'));
    at = past_line_end(line.end);
    Cells cells;
    if (!line.tokens.empty() && !line.is_rule()) {
      if (may_be_comment(line, options)) {
        if (at == spacing.first->begin) cells = names_in_comment(line, spacing);
      } else if (line.begin >= spacing.first->begin) {
        cells = cells_of(line, spacing);
      }
      // A title or a comment stays one cell.
      if (cells.empty()) {
        const std::size_t start = text.size();
        text.append(line.tokens[0].text.data(), line.end);
        std::replace(text.begin() + static_cast<std::ptrdiff_t>(start), text.end(), '\t', ' ');
      }
    }
    for (const std::string_view& cell : cells) {
      text.append(&cell == &cells[0] ? "" : "\t").append(cell);
    }
    text += '\n';
  }
  return text;
}

}  // namespace

std::optional<std::string> split_at_spaces(const CsvText& text, const char* start, const char* end,
                                           char delimiter, const CsvOptions& options,
                                           Warnings& warnings) {
  const CsvScanner scanner(delimiter, end);
  const std::vector<Row> rows = read_uncommented_rows(scanner, start, options.comment);
  if (rows.empty()) return {};
  bool is_expected = options.delim_whitespace == true;
  if (options.delimiter == ' ' && !is_expected) {
    // Each space is a delimiter, unless that gives uneven rows or columns without names.
    if (commonest_width(rows).rows == rows.size() && rows[0].filled + 1 >= rows[0].width) return {};
    is_expected = true;
  }
  const bool has_delimited_names = delimiter != '\t' && rows[0].filled > 1 &&
                                   !is_value(rows[0].at(0)) && !has_digit(rows[0].first_line()) &&
                                   commonest_width(rows).rows == rows.size();
  if (has_delimited_names && !is_expected) return {};

  std::vector<Line> lines;
  bool follows_blank = false;
  std::ptrdiff_t bytes = 0;
  for (const char* at = start; at < end && lines.size() < sampled_rows &&
                               (bytes < max_sampled_bytes || lines.size() < 4);) {
    Line line = read_line(scanner, at, options.comment.value_or('\0'));
    at = past_line_end(line.end);
    follows_blank |= trim(line.text()).empty();
    if (line.tokens.empty() || line.is_rule() || may_be_comment(line, options)) continue;
    line.follows_blank = std::exchange(follows_blank, false);
    bytes += line.end - line.begin;
    lines.push_back(std::move(line));
  }
  const std::optional<Spacing> spacing = best_spacing(lines, is_expected);
  if (!spacing || (!is_expected && is_better(scanner, rows, *spacing, lines))) return {};
  if (spacing->is_doubtful) {
    warnings.push_back(
        fmt::format("{}: split {} at its spaces; set the `delim_whitespace` option to false if it "
                    "is one column",
                    text.place(spacing->first->begin), text.shown_line(spacing->first->begin)));
  }
  return with_tabs(scanner, start, *spacing, options);
}

}  // namespace spool::detail::io
