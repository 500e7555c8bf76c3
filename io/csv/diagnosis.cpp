#include <spool/io/csv/diagnosis.h>
#include <spool/io/csv/protection.h>
#include <spool/io/table/dates.h>

#include <unordered_map>
#include <unordered_set>

namespace spool::detail::io {
namespace {

/// Above this many levels a column is not categorical, and is not checked for near duplicates.
constexpr std::size_t max_compared_levels = 10'000;

/// The words of a column, counted by what they could be.
struct Census {
  int64_t present = 0;
  int64_t numbers = 0;
  int64_t dates = 0;
  int64_t versions = 0;
  /// Numbers with a unit such as "kg", and bounds such as "<0.5".
  int64_t near_numbers = 0;
  std::unordered_set<std::string_view> units;
  std::string_view first_with_unit;
  int64_t with_unit = 0;
  std::string_view first_not_number;
  std::string_view first_not_date;
  /// Distinct words that are none of these, up to a few.
  std::unordered_set<std::string_view> others;
  /// Whether every word that is no number occurs once.
  bool are_strays_single = true;
  bool has_points = false;

  void add(const Word& word, const std::string& date_format) {
    const std::string_view text = inside_of(word.cell);
    present += word.count;
    std::optional<SpelledDate> date = parse_date(text);
    if (!date && !date_format.empty()) date = parse_date_as(text, date_format);
    if (!(date && date->is_valid()) && first_not_date.empty()) first_not_date = word.cell;
    if (date && date->is_valid() && date->has_day && !date->has_short_year) dates += word.count;

    const std::optional<Amount> amount = split_amount(text);
    const bool has_number = amount && amount->is_number();
    if (has_number && amount->unit_kind != UnitKind::other) {
      // Addresses and versions are text whether or not their groups happen to have three digits.
      const auto points = std::count(text.begin(), text.end(), '.');
      if (points < 3) numbers += word.count;
      has_points |= points > 0;
      return;
    }
    if (first_not_number.empty()) first_not_number = word.cell;
    if (is_digit(text[0]) && consists_of(text, "0123456789.")) versions += word.count;
    are_strays_single &= word.count == 1;
    if (has_number) {
      if (units.size() < 2) units.insert(amount->unit);
      if (first_with_unit.empty()) first_with_unit = word.cell;
      with_unit += word.count;
    }
    if (has_number || text.starts_with('<') || text.starts_with('>')) {
      near_numbers += word.count;
    } else if (others.size() <= 10) {
      others.insert(text);
    }
  }
};

Objection stray_among(std::string_view cell, std::string_view values, bool is_error) {
  // Listing a value that holds a number would turn data into gaps.
  return {
      cell,
      fmt::format(", so it is text although it looks like {}; correct the cell{}, or make the "
                  "column text in the `types` option",
                  values,
                  has_digit(cell) ? "" : ", list it in the `na_values` option if it means missing"),
      is_error};
}

std::optional<Objection> diagnose_values(const CsvColumn& column, const ColumnData& text) {
  Census census;
  for (const Word& word : column.words) {
    if (is_protected(word.cell)) return {};
    if (!column.given.markers().among_values(inside_of(word.cell))) {
      census.add(word, column.given.date_format);
    }
  }
  if (!census.first_not_date.empty() && 2 * census.dates >= census.present) {
    return stray_among(census.first_not_date, "dates", true);
  }
  if (census.first_not_number.empty()) return {};
  // Levels such as 0, 1, 2 and "3+" make sense as categories, and ticket numbers as codes.
  const int64_t levels = std::ssize(text.levels);
  const bool is_categorical =
      levels <= 10 && census.present >= 20 * levels && !census.are_strays_single;
  const int64_t others = census.present - census.numbers - census.near_numbers;
  const bool are_codes =
      census.others.size() > 10 && 20 * others > census.present && !census.has_points;

  // One unit for all, so that "1st" and "2nd" stay words.
  if (census.units.size() == 1 && census.with_unit > 1 &&
      census.numbers + census.with_unit == census.present) {
    return Objection{census.first_with_unit,
                     ", so it is text; make the column real in the `types` option to drop the "
                     "unit, or text to keep it",
                     !is_categorical};
  }
  if (2 * census.numbers < census.present ||
      (census.versions > 1 && 4 * census.versions >= census.present))
    return {};
  return stray_among(census.first_not_number, "numbers", !is_categorical && !are_codes);
}

bool has_combining_accent(std::string_view text) {
  return text.find('\xCC') != std::string_view::npos;  // the first byte of U+0300 to U+033F
}

std::optional<Objection> find_near_duplicate(const CsvColumn& column) {
  std::unordered_map<std::string, std::string> first_spelling;
  for (const Word& word : column.words) {
    const std::string content = content_of(word.cell);
    if (column.given.markers().among_words(content)) continue;
    if (has_combining_accent(content)) {
      return Objection{word.cell,
                       " with its accent as a separate character, so it differs from the usual "
                       "spelling; save the file as Unicode NFC"};
    }
    std::string key = fold_case(trim(content));
    if (key.ends_with('.')) key.pop_back();
    const std::string& first = first_spelling.emplace(key, content).first->second;
    if (first != content) {
      return Objection{
          word.cell,
          fmt::format(" beside {}, and they are two categories; spell them alike if they are one",
                      shown(first))};
    }
  }
  return {};
}

}  // namespace

std::string about_cell(const CsvText& text, const CsvColumn& column, std::string_view cell) {
  return fmt::format("{}: column {} has {}", text.place(cell.data()), shown(column.name),
                     shown(content_of(cell)));
}

std::optional<Objection> diagnose_text(const CsvColumn& column, const ColumnData& text,
                                       bool has_quoted_text) {
  if (!has_quoted_text) {
    if (auto objection = diagnose_values(column, text)) return objection;
  }
  return text.levels.size() <= max_compared_levels ? find_near_duplicate(column) : std::nullopt;
}

}  // namespace spool::detail::io
