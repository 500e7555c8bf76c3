// Guesses which of the first rows are titles, names and units.

#include <spool/io/csv/layout/guesses.h>
#include <spool/io/table/amounts.h>

#include <algorithm>
#include <unordered_set>

namespace spool::detail::io {
namespace {

/// Whether a cell above a column of values names it. A wide table has dates above numbers.
bool names_values(CellKind cell, CellKind column) {
  return is_value(column) && cell != column && cell != CellKind::missing &&
         cell != CellKind::number;
}

bool holds_number(std::string_view cell) { return kind_of(inside_of(cell)) == CellKind::number; }

std::optional<int64_t> integer_of(std::string_view text) {
  const std::optional<Number> number = parse_number(text, '.');
  return number && consists_of(text, "0123456789") ? number->integer : std::nullopt;
}

bool is_year(std::string_view text) {
  const int64_t number = integer_of(text).value_or(0);
  return number >= 1800 && number <= 2200;
}

/// The numbers of a first row, which could be names too.
class NumberedRow {
 public:
  explicit NumberedRow(Rows rows) : first_(rows[0]), below_(rows.subspan(1)) {
    for (std::size_t i = 0; i < first_.cells.size(); ++i) {
      if (is_value(first_.at(i))) columns_.push_back(i);
    }
  }

  std::size_t size() const { return columns_.size(); }

  /// Wide tables have a column for each year.
  bool is_years() const {
    const auto has_year = [&](std::size_t i) { return is_year(first_.at(i)); };
    if (!std::all_of(columns_.begin(), columns_.end(), has_year) || below_.empty()) return false;
    if (size() == 1) return share_below([](auto cell) { return is_near_year(cell); }) == 0;
    const double years = share_below(is_year);
    return steps_are([](int64_t step, int64_t first) { return step * first > 0; }) &&
           (years < 0.5 || ((years < 1 || size() > 2) && is_evenly_spaced()));
  }

  /// As pandas numbers the columns of an array, or a spectrometer its wavelengths.
  bool is_series_above_reals() const {
    const auto has_integer = [&](std::size_t i) { return integer_of(first_.at(i)).has_value(); };
    if (!std::all_of(columns_.begin(), columns_.end(), has_integer) || !is_evenly_spaced()) {
      return false;
    }
    const bool starts_at_zero = first_.at(columns_[0]) == "0";
    if (starts_at_zero && columns_[0] == 1 && first_.at(0).empty()) return true;
    return size() >= (starts_at_zero ? 3 : 4) &&
           share_below([](std::string_view cell) {
             return cell.find_first_of(".,") != std::string_view::npos;
           }) > 0.5;
  }

 private:
  static bool is_near_year(std::string_view text) {
    const int64_t number = integer_of(text).value_or(0);
    return number >= 1000 && number <= 3000;
  }

  template <class Predicate>
  double share_below(const Predicate& holds) const {
    double count = 0;
    for (const Row& row : below_) {
      for (const std::size_t i : columns_) count += holds(row.at(i));
    }
    return count / static_cast<double>(std::max<std::size_t>(below_.size() * size(), 1));
  }

  /// `holds` gets each difference between neighbours, and the first one.
  template <class Predicate>
  bool steps_are(const Predicate& holds) const {
    const auto step = [&](std::size_t i) {
      return *integer_of(first_.at(columns_[i])) - *integer_of(first_.at(columns_[i - 1]));
    };
    for (std::size_t i = 1; i < size(); ++i) {
      if (!holds(step(i), step(1))) return false;
    }
    return true;
  }

  bool is_evenly_spaced() const {
    return steps_are([](int64_t step, int64_t first) { return step == first && step != 0; });
  }

  const Row& first_;
  Rows below_;
  std::vector<std::size_t> columns_;
};

/// Whether two neighbouring cells of every row would be one number if their comma were a mark.
bool has_split_numbers(Rows rows) {
  for (std::size_t i = 0; i + 1 < rows[0].width; ++i) {
    const auto is_split = [&](const Row& row) {
      return is_value(std::string(row.at(i)).append(",").append(row.at(i + 1)));
    };
    if (std::all_of(rows.begin(), rows.end(), is_split)) return true;
  }
  return false;
}

/// Such as "Sales report, Europe", which by chance has as many cells as the header below it.
bool is_sentence_above_header(Rows rows) {
  return rows.size() > 2 && rows[0].is_padded() && !rows[1].is_padded() &&
         count_words(rows[0].at(0)) > 1 && is_certain_header(rows.subspan(1));
}

bool is_rule(std::string_view text) { return text.size() >= 3 && consists_of(text, "-=:+"); }

/// Such as "[m]", "(kg)", "$" or "%".
bool is_certain_unit(std::string_view text) {
  if ((text.starts_with('[') && text.ends_with(']')) ||
      (text.starts_with('(') && text.ends_with(')'))) {
    return true;
  }
  const std::string cell = std::string("1 ").append(text);
  const std::optional<Amount> amount = split_amount(cell);
  return amount && amount->unit == text && amount->unit_kind != UnitKind::other;
}

}  // namespace

bool is_certain_header(Rows rows) {
  bool names_any = false;
  for (std::size_t i = 0; i < rows[0].cells.size(); ++i) {
    const CellKind cell = kind_of(rows[0].at(i));
    if (cell == CellKind::number) return false;
    const CellKind column = kind_of_column(rows.subspan(1), i);
    const bool is_name = names_values(cell, column);
    if (!is_name && (is_value(cell) || (is_value(column) && i > 0))) return false;
    names_any |= is_name;
  }
  return names_any;
}

std::size_t count_title_rows(Rows rows) {
  if (!has_several_columns(rows)) return 0;
  const std::size_t width = commonest_width(rows).width;
  const std::size_t candidates = std::min(rows.size(), max_title_rows + 1);
  // Of the certain headers before the numbers start, the one with the most filled cells. It may
  // lack the name of an index column.
  std::optional<std::size_t> header;
  std::size_t fullest = 0;
  for (std::size_t i = 0; i < candidates; ++i) {
    const Row& row = rows[i];
    if (header && std::any_of(row.cells.begin(), row.cells.end(), holds_number)) break;
    if (is_sentence_above_header(rows.subspan(i))) continue;
    const bool fits = row.width == width || row.cells.size() + 1 == width;
    if (fits && row.filled > fullest && is_certain_header(rows.subspan(i))) header = i;
    fullest = std::max(fullest, row.filled + (row.at(0).empty() ? 1 : 0));
  }
  if (header) return *header;
  // Without one, skip only what cannot be a header: a lone cell or a block set apart.
  std::size_t titles = 0;
  for (std::size_t i = 0; i + 1 < candidates; ++i) {
    const Row& row = rows[i];
    const Row& next = rows[i + 1];
    const bool has_names_below =
        next.filled > 2 ||
        (next.filled == 2 && std::none_of(next.cells.begin(), next.cells.end(), holds_number));
    const bool is_lone = row.cells.size() <= 1 && row.bad_quote == nullptr &&
                         (row.width < width || has_names_below || next.cells.size() <= 1);
    if (row.width == width && !is_lone) break;
    const bool ends_block = next.follows_blank && row.filled < next.filled;
    if (ends_block || (titles == i && is_lone)) titles = i + 1;
  }
  return titles;
}

bool has_header(const CsvText& text, Rows rows, Warnings& warnings) {
  const Row& first = rows[0];
  const Rows below = rows.subspan(1);
  std::size_t repeated = 0;
  for (std::size_t i = 0; i < first.cells.size(); ++i) {
    const std::string_view cell = first.at(i);
    if (names_values(kind_of(cell), kind_of_column(below, i))) return true;
    repeated +=
        kind_of(cell) == CellKind::word &&
        std::any_of(below.begin(), below.end(), [&](const Row& row) { return row.at(i) == cell; });
  }
  const auto about = [&] { return text.place(first.begin) + ": " + text.shown_line(first.begin); };
  const NumberedRow numbers(rows);
  if (numbers.size() == 0 && 2 * repeated <= first.filled) return true;
  const auto is_above_words = [&](std::size_t i) {
    const auto has_word = [&](const Row& row) { return kind_of(row.at(i)) == CellKind::word; };
    return !below.empty() && std::all_of(below.begin(), below.end(), has_word);
  };
  bool has_two_readings = numbers.size() == 0;
  for (std::size_t i = 0; i < first.cells.size(); ++i) {
    has_two_readings |= is_value(first.at(i)) && is_above_words(i) && !is_year(first.at(i));
  }
  if (has_two_readings) {
    fail(
        "{} looks like data rather than column names; set the `header` option to false, or to true "
        "if these are names",
        about());
  }
  const bool is_years = numbers.is_years();
  if (is_years && numbers.size() > 1) return true;
  if (is_years || numbers.is_series_above_reals()) {
    warnings.push_back(about() +
                       " was taken as names; set the `header` option to false if it is data");
    return true;
  }
  warnings.push_back(about() +
                     " was read as data, so there is no header and the columns are named 0, 1 and "
                     "so on; set the `header` option to true if these are names");
  return false;
}

bool has_row_names(const CsvText& text, Rows rows, char delimiter) {
  const Row& header = rows[0];
  const auto is_longer = [&](const Row& row) { return row.width == header.width + 1; };
  const auto past_last = std::find_if_not(rows.begin() + 1, rows.end(), is_longer);
  const bool ends_table = past_last == rows.end() || past_last->follows_blank ||
                          starts_like_note(past_last->label()) || past_last->bad_quote != nullptr;
  const Rows body(rows.begin() + 1, past_last);
  if (!ends_table || header.cells.size() != header.width || commonest_width(body).rows == 0) {
    return false;
  }
  std::unordered_set<std::string_view> names;
  bool fills_last = false;
  for (const Row& row : body) {
    if (row.at(0).empty() || !names.insert(row.at(0)).second) return false;
    fills_last |= row.cells.size() == row.width;
  }
  const bool is_quoted = header.cells[0].starts_with('"') && body[0].cells[0].starts_with('"');
  if (!fills_last || is_quoted) return fills_last;
  // A single name is likelier to be a title.
  if (header.width == 1) {
    return delimiter == '\t' && !is_value(body[0].at(0)) && is_value(body[0].at(1));
  }
  if (std::any_of(header.cells.begin(), header.cells.end(), holds_number)) return false;
  if (delimiter != ',' ||
      (!has_split_numbers(body) && body[0].first_line().find(", ") == std::string_view::npos)) {
    return true;
  }
  fail(
      "{}: {} has {} cells where the header has {}; put quotes around a cell that holds the "
      "delimiter, or set the `row_names` option if each row starts with its name",
      text.place(body[0].begin), text.shown_line(body[0].begin), body[0].width, header.width);
}

bool has_units_row(Rows body) {
  if (body.size() < 2) return false;
  const Row& row = body[0];
  std::size_t units = 0;
  bool are_certain = true;
  bool are_rules = true;
  bool are_short = true;
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    const std::string_view cell = row.at(i);
    const CellKind kind = kind_of(cell);
    // "<0.5" is a measurement below a limit.
    if (is_value(kind) || (cell.find_first_of("<>") == 0 && has_digit(cell))) return false;
    are_rules &= cell.empty() || is_rule(cell);
    if (kind == CellKind::missing) continue;
    are_certain &= is_certain_unit(cell);
    if (is_value(kind_of_column(body.subspan(1), i))) {
      ++units;
      // A word that fills other rows too is likelier to mean a missing value.
      const auto has_it = [&](const Row& other) { return other.at(i) == cell; };
      are_short &= cell.size() <= 6 && std::none_of(body.begin() + 1, body.end(), has_it);
    } else {
      are_short = false;
    }
  }
  if (are_rules)
    return row.filled > 0 && row.filled + 2 >= row.width &&
           (row.filled > 1 || row.label().size() > 3);
  return are_certain ? units > 0 : are_short && units > 1;
}

}  // namespace spool::detail::io
