#include <spool/io/csv/types.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <unordered_map>

namespace spool::detail::io {
namespace {

/// Above this many levels a column is not categorical, and is not checked for near duplicates.
constexpr std::size_t max_compared_levels = 10'000;

/// Whether `write_csv` put an apostrophe before it.
bool is_protected(std::string_view cell) {
  return cell.starts_with("\"'") && needs_protection(content_of(cell));
}

bool has_combining_accent(std::string_view text) {
  return text.find('\xCC') != std::string_view::npos;  // the first byte of U+0300 to U+033F
}

class ColumnConverter {
 public:
  ColumnConverter(CsvColumn& column, const CsvText& text, char decimal,
                  std::vector<std::string>& warnings)
      : column_(column),
        markers_(*column.markers),
        text_(text),
        decimal_(decimal),
        warnings_(warnings) {}

  /// For a column that was read as plain numbers.
  ColumnPtr from_numbers() const {
    ColumnData& data = *column_.data;
    for (int64_t row = 0; row < data.size && !markers_.numbers.empty(); ++row) {
      if (data.type == ColumnType::real) {
        if (markers_.matches({data.reals()[row]})) data.reals()[row] = NAN;
      } else if (markers_.matches({data.number(row), data.integers()[row]})) {
        data.integers()[row] = data.missing_integer;
      }
    }
    data.count_missing();
    if (data.missing == data.size || column_.wanted == ColumnType::real) {
      if (column_.wanted != ColumnType::integer && data.type != ColumnType::real) {
        return make_reals(data.size, [&](int64_t row) { return data.number(row); });
      }
    }
    return column_.data;
  }

  ColumnPtr from_words() {
    if (column_.wanted == ColumnType::text) return as_text();
    const bool has_values = std::any_of(
        column_.words.begin(), column_.words.end(),
        [&](const Word& word) { return !markers_.among_numbers(inside_of(word.cell)); });
    const bool has_words =
        std::any_of(column_.words.begin(), column_.words.end(),
                    [&](const Word& word) { return !markers_.among_words(inside_of(word.cell)); });
    if (column_.wanted || has_values || !has_words) {
      if (column_.wanted ? column_.wanted == ColumnType::boolean : has_values) {
        if (ColumnPtr booleans = as_booleans()) return booleans;
      }
      if (ColumnPtr numbers = as_numbers()) return numbers;
    }
    ColumnPtr text = as_text();
    text->number_error = diagnose_numbers();
    if (!text->number_error.empty()) {
      warnings_.push_back(text->number_error);
    } else if (text->levels.size() <= max_compared_levels) {
      warn_of_near_duplicates();
    }
    return text;
  }

  std::string about(std::string_view cell) const {
    return fmt::format("{}: column {} has {}", text_.place(cell.data()), shown(column_.name),
                       shown(content_of(cell)));
  }

 private:
  /// Throws if the options gave the column a type. Otherwise returns null, so the next type is
  /// tried.
  ColumnPtr reject(const Word& word) const {
    if (!column_.wanted) return nullptr;
    fail("{}, which is not {}; correct it, list it in `na_values`, or change the `types` option",
         about(word.cell), *column_.wanted);
  }

  ColumnPtr as_booleans() const {
    std::vector<std::optional<int64_t>> values;
    for (const Word& word : column_.words) {
      const std::string_view cell = inside_of(word.cell);
      values.emplace_back();
      if (markers_.among_numbers(cell)) continue;
      values.back() = parse_boolean(cell);
      if (column_.wanted && (cell == "0" || cell == "1")) values.back() = cell == "1";
      if (!values.back()) return reject(word);
    }
    return make_integers(ColumnType::boolean, column_.data->size,
                         [&](int64_t row) { return values[column_.data->codes()[row]]; });
  }

  ColumnPtr as_numbers() {
    std::vector<std::optional<Number>> values;
    bool any_present = false;
    bool all_whole = true;
    std::string_view too_large;
    for (const Word& word : column_.words) {
      const std::string_view cell = inside_of(word.cell);
      std::optional<Number>& number = values.emplace_back();
      if (markers_.among_numbers(cell)) continue;
      if (!(number = parse_number(cell, decimal_))) return reject(word);
      if (markers_.matches(*number)) {
        number.reset();
        continue;
      }
      if (column_.wanted == ColumnType::integer && !number->integer) {
        const double x = number->value;
        if (x != std::floor(x) || std::abs(x) > 0x1p53) return reject(word);
        number = Number{x, static_cast<int64_t>(x), true};
      }
      any_present = true;
      all_whole &= number->is_whole;
      if (number->is_whole && !number->integer && too_large.empty()) too_large = word.cell;
      const bool has_leading_zero = number->is_whole && cell.size() > 1 && cell[0] == '0';
      if (has_leading_zero && column_.leading_zero.empty()) column_.leading_zero = word.cell;
    }
    const auto number_at = [&](int64_t row) { return values[column_.data->codes()[row]]; };
    if (column_.wanted ? column_.wanted == ColumnType::integer
                       : any_present && all_whole && too_large.empty()) {
      return make_integers(ColumnType::integer, column_.data->size, [&](int64_t row) {
        return number_at(row) ? number_at(row)->integer : std::nullopt;
      });
    }
    if (all_whole && !too_large.empty() && !column_.wanted) {
      warnings_.push_back(about(too_large) +
                          ", which int64 cannot hold, so it was rounded; make the column text in "
                          "the `types` option to keep every digit");
    }
    return make_reals(column_.data->size,
                      [&](int64_t row) { return number_at(row) ? number_at(row)->value : NAN; });
  }

  ColumnPtr as_text() const {
    std::vector<std::string> levels;
    std::vector<int32_t> codes;
    levels.reserve(column_.words.size());
    for (const Word& word : column_.words) {
      std::string content = content_of(word.cell);
      codes.push_back(is_missing_word(content) ? missing_code : static_cast<int32_t>(codes.size()));
      levels.push_back(is_protected(word.cell) ? content.substr(1) : std::move(content));
    }
    return make_text(levels, column_.data->size,
                     [&](int64_t row) { return codes[column_.data->codes()[row]]; });
  }

  bool is_missing_word(std::string_view content) const {
    if (markers_.among_words(content)) return true;
    if (markers_.numbers.empty()) return false;
    const std::optional<Number> number = parse_number(content, decimal_);
    return number && markers_.matches(*number);
  }

  /// If half or more of the cells are numbers, bare or with a sign or one unit, returns a message
  /// that says why the column is text. Otherwise returns "".
  std::string diagnose_numbers() const {
    int64_t present = 0;
    int64_t numeric = 0;
    std::unordered_map<std::string_view, int64_t> units;
    std::string_view first_non_number;
    for (const Word& word : column_.words) {
      const std::string_view cell = inside_of(word.cell);
      if (markers_.among_numbers(cell)) continue;
      if (is_protected(word.cell)) return "";
      present += word.count;
      if (parse_number(cell, decimal_)) {
        numeric += word.count;
        continue;
      }
      if (first_non_number.empty()) first_non_number = word.cell;
      if (parse_any_number(cell) || is_decorated_number(cell)) {
        numeric += word.count;
      } else if (const std::string_view unit = unit_of(cell); !unit.empty()) {
        units[unit] += word.count;
      }
    }
    // One unit for all, so that "1st" and "2nd" stay words.
    const int64_t with_unit = units.size() == 1 ? units.begin()->second : 0;
    const bool is_unit_common = with_unit > 1 && numeric + with_unit == present;
    if (first_non_number.empty() || (2 * numeric < present && !is_unit_common)) return "";
    return fmt::format(
        "{}, so it is text although it looks like numbers; {}, or make the column text in the "
        "`types` option",
        about(first_non_number),
        parse_any_number(inside_of(first_non_number))
            ? "use one decimal mark and name it in the `decimal` option"
            : "write bare numbers, list the value in the `na_values` option");
  }

  void warn_of_near_duplicates() const {
    std::unordered_map<std::string, std::string> first_spelling;
    for (const Word& word : column_.words) {
      const std::string content = content_of(word.cell);
      if (is_missing_word(content)) continue;
      if (has_combining_accent(content)) {
        return warnings_.push_back(about(word.cell) +
                                   " with its accent as a separate character, so it differs from "
                                   "the usual spelling; save the file as Unicode NFC");
      }
      std::string key = fold_case(trim(content));
      if (key.ends_with('.')) key.pop_back();
      const std::string& first = first_spelling.emplace(key, content).first->second;
      if (first != content) {
        return warnings_.push_back(fmt::format(
            "{} beside {}, and they are two categories; spell them alike if they are one",
            about(word.cell), shown(first)));
      }
    }
  }

  CsvColumn& column_;
  const Markers& markers_;
  const CsvText& text_;
  char decimal_;
  std::vector<std::string>& warnings_;
};

}  // namespace

void gather_evidence(CsvColumn& column) {
  if (column.wanted == ColumnType::text) return;
  DecimalEvidence evidence;
  for (const Word& word : column.words) {
    const std::string_view cell = inside_of(word.cell);
    if (column.markers->among_numbers(cell)) continue;
    const std::optional<Number> point = parse_number(cell, '.');
    const std::optional<Number> comma = parse_number(cell, ',');
    if (!point && !comma) return;
    if (point == comma) continue;
    std::string_view& first = !comma   ? evidence.point
                              : !point ? evidence.comma
                                       : evidence.ambiguous;
    if (first.empty()) first = word.cell;
  }
  column.evidence = evidence;
}

DecimalMarks::DecimalMarks(std::span<const CsvColumn> columns, char delimiter,
                           std::optional<char> given)
    : delimiter_(delimiter), given_(given) {
  for (const CsvColumn& column : columns) {
    has_points_ |= !column.evidence.point.empty();
    has_commas_ |= !column.evidence.comma.empty();
  }
}

DecimalMarks::Choice DecimalMarks::of(const CsvColumn& column) const {
  const auto& [point, comma, ambiguous] = column.evidence;
  if (given_) return {*given_};
  if (!point.empty() && !comma.empty()) return {point.data() < comma.data() ? '.' : ','};
  if (!point.empty()) return {'.'};
  if (!comma.empty()) return {',', has_points_ ? comma : ""};
  if (ambiguous.empty()) return {has_commas_ && !has_points_ ? ',' : '.'};

  const bool is_with_point = ambiguous.find('.') != std::string_view::npos;
  if (has_points_ && !has_commas_) return {'.'};
  if (has_commas_ && !has_points_)
    return {',', is_with_point && delimiter_ == ',' ? ambiguous : ""};
  // Only the delimiter is left: semicolons are usual where the comma is the decimal mark.
  if (is_with_point) return {'.', has_commas_ || delimiter_ == ';' ? ambiguous : ""};
  return {delimiter_ == ';' ? ',' : '.', ambiguous};
}

ColumnPtr convert_column(CsvColumn& column, const CsvText& text, DecimalMarks::Choice decimal,
                         std::vector<std::string>& warnings) {
  ColumnConverter converter(column, text, decimal.mark, warnings);
  ColumnPtr data = column.decimal ? converter.from_numbers() : converter.from_words();
  if (data->type != ColumnType::text && !decimal.ambiguous_cell.empty()) {
    warnings.push_back(
        fmt::format("{}, read as {}; set the `decimal` option to say which is meant",
                    converter.about(decimal.ambiguous_cell),
                    parse_number(inside_of(decimal.ambiguous_cell), decimal.mark)->value));
  }
  if (data->type == ColumnType::integer && !column.wanted && !column.leading_zero.empty()) {
    warnings.push_back(converter.about(column.leading_zero) +
                       ", read as a number without its leading zero; make the column text in the "
                       "`types` option to keep it");
  }
  column.data.reset();
  column.words = {};
  return data;
}

}  // namespace spool::detail::io
