// A '#' also starts colours, ranks and names such as "# of rooms", so a line that starts with one
// is a comment only if it does not fit the table.

#include <spool/io/csv/layout/guesses.h>

#include <algorithm>

namespace spool::detail::io {
namespace {

class CommentGuess {
 public:
  CommentGuess(const CsvScanner& scanner, const char* start, const CsvOptions& options)
      : scanner_(scanner), sample_(read_uncommented_rows(scanner, start, {})) {
    const CommonWidth common = commonest_width(sample_);
    if (2 * common.rows >= sample_.size()) width_ = common.width;
    const Rows rows = Rows(sample_).subspan(count_title_rows(sample_));
    first_ = rows[0].begin;
    first_width_ = rows[0].width;
    is_alone_ = rows.size() == 1;
    starts_with_header_ = options.header != false && is_certain_header(rows);
    const bool has_values = has_value(rows[0]);
    kinds_ = kinds_of_columns(has_values ? rows : rows.subspan(1), std::min(width_, max_columns));
    is_padded_ = rows.back().is_padded();
    const auto is_hashed = [](const Row& row) { return *row.begin == '#'; };
    are_hashes_rare_ = 3 * std::count_if(rows.begin(), rows.end(), is_hashed) <= std::ssize(rows);
    const auto is_hashed_row = [&](const Row& row) { return *row.begin == '#' && fits(row); };
    has_hashed_rows_ = std::any_of(rows.begin() + 1, rows.end(), is_hashed_row);

    const Row top = read_rows(scanner, start, 1)[0];
    if ((options.skip_rows && fits(top)) || (options.header != false && is_named_hash(start))) {
      header_ = scanner.skip_spaces(top.begin);
    } else if (options.header != false && !starts_with_header_ && (has_values || *first_ == '#')) {
      find_header(start);
    }
  }

  bool is_comment(const char* line) const {
    if (line == header_) return false;
    if (line < first_ && starts_with_header_) return true;
    const bool is_spaced = has_spaced_hash(line);
    if (width_ == 1)
      return is_spaced && (line[1] != '#' || !is_ascii_letter(line[2]) || line < first_);
    const Row row = read_row(scanner_, line);
    if (kind_of(row.at(0)) == CellKind::missing) return false;
    if (!fits(row)) return is_spaced || !has_hashed_rows_ || line < first_;
    const bool is_prose = row.is_padded() && !is_padded_;
    if (!is_spaced) {
      if (line == first_ || has_value_in_place(row, kinds_)) return false;
      return is_prose || has_word_for_value(row) || (line < first_ && has_value(row));
    }
    if (is_prose || is_value(kinds_[0])) return true;
    if (is_alone_ && line > first_) return row.filled == 1;
    return !has_value_in_place(row, kinds_) || has_word_for_value(row);
  }

  /// Whether a row that is kept could as well be one that was commented out.
  bool is_doubtful(const char* line) const {
    if (line == header_) return false;
    if (line[1] == ' ') return true;
    const Row row = read_row(scanner_, line);
    return are_hashes_rare_ && line > first_ && kind_of(row.at(0)) == CellKind::word &&
           !has_value_in_place(row, kinds_);
  }

 private:
  bool fits(const Row& row) const {
    return row.bad_quote == nullptr && (row.width == width_ || row.cells.size() == width_ ||
                                        (row.width == first_width_ && row.width + 1 >= width_));
  }

  /// Whether a lone "#" tops a single column that has no certain header of its own.
  bool is_named_hash(const char* start) const {
    const std::vector<Row> top = read_rows(scanner_, start, 2);
    if (first_width_ > 1 || width_ > 1 || trim(top[0].first_line()) != "#") return false;
    if (top.size() == 1) return true;
    return !has_spaced_hash(scanner_.skip_spaces(top[1].begin)) &&
           (top[0].begin == first_ || !starts_with_header_);
  }

  static bool has_value(const Row& row) {
    return std::any_of(row.cells.begin(), row.cells.end(),
                       [](std::string_view cell) { return is_value(inside_of(cell)); });
  }

  bool has_word_for_value(const Row& row) const {
    for (std::size_t i = 1; i < kinds_.size(); ++i) {
      if (is_value(kinds_[i]) && kind_of(row.at(i)) == CellKind::word) return true;
    }
    return false;
  }

  /// Above rows that have no other header, the last line that could be one, as NumPy writes it.
  void find_header(const char* at) {
    for (; at <= first_; at = next_line(at)) {
      at = scanner_.skip_spaces(at);
      if (*at != '#') continue;
      const Row row = read_row(scanner_, at);
      const auto is_name = [&](std::string_view cell) {
        return !is_value(inside_of(cell)) &&
               !((row.is_padded() || width_ == 1) && count_words(cell) > 3);
      };
      if (fits(row) && row.filled + 1 >= width_ && trim(row.first_line()) != "#" &&
          std::all_of(row.cells.begin(), row.cells.end(), is_name)) {
        header_ = at;
      }
    }
  }

  const CsvScanner& scanner_;
  std::vector<Row> sample_;
  std::size_t width_ = 1;
  /// The first row below the titles and the lines that may be comments.
  const char* first_;
  std::size_t first_width_;
  const char* header_ = nullptr;
  std::vector<CellKind> kinds_;
  bool is_alone_;
  bool starts_with_header_;
  bool is_padded_;
  bool has_hashed_rows_;
  bool are_hashes_rare_;
};

/// Whether the '#' at `at` starts its line. An indented one must also be followed by a space.
bool leads_line(const CsvScanner& scanner, const char* start, const char* at) {
  const char* line = at;
  while (line > start && scanner.is_space(line[-1])) --line;
  return (line == start || is_line_end(line[-1])) && (line == at || has_spaced_hash(at));
}

}  // namespace

void blank_comments(CsvText& text, const CsvScanner& scanner, const char* start,
                    const CsvOptions& options, Warnings& warnings) {
  const char marker = options.comment.value_or('#');
  if (marker == '\0' || marker == scanner.delimiter()) return;
  std::optional<CommentGuess> guess;
  std::string first_comment;
  std::string first_kept;
  int64_t count = 0;
  const char* outside = start;
  for (const char* at = start; at < scanner.end(); ++at) {
    at = static_cast<const char*>(std::memchr(at, marker, scanner.end() - at));
    if (at == nullptr) break;
    if (!options.comment && !leads_line(scanner, start, at)) continue;
    outside = scanner.outside_quotes(start, outside, at);
    if (outside > at) continue;
    if (!options.comment) {
      if (!guess) guess.emplace(scanner, start, options);
      const bool is_comment = guess->is_comment(at);
      std::string& first = is_comment ? first_comment : first_kept;
      if (first.empty() && (is_comment || guess->is_doubtful(at))) {
        first = text.place(at) + ": " + text.shown_line(at);
      }
      if (!is_comment) continue;
      ++count;
    }
    outside = line_end(at);
    text.blank(at, outside);
    at = outside;
  }
  if (count > 0) {
    warnings.push_back(fmt::format(
        "{} is a comment, so skipping it{}; set the `comment` or `skip_rows` option to overrule",
        first_comment, count > 1 ? fmt::format(" and {} more", count - 1) : ""));
  }
  if (!first_kept.empty()) {
    warnings.push_back(
        first_kept +
        " fits the table and was read as a row; set the `comment` option if it is none");
  }
}

}  // namespace spool::detail::io
