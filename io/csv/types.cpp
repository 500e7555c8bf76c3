#include <spool/io/csv/diagnosis.h>
#include <spool/io/csv/protection.h>
#include <spool/io/csv/types.h>
#include <spool/io/table/dates.h>
#include <spool/tensor/fail.h>

#include <algorithm>

namespace spool::detail::io {
namespace {

using Certainty = DecimalMarks::Certainty;

std::optional<bool> boolean_of(std::string_view text, bool is_expected) {
  if (is_expected && (text == "0" || text == "1")) return text == "1";
  return parse_boolean(text);
}

/// Whether the text is an integer that no double equals.
bool is_altered_by_double(std::string_view text, char decimal) {
  const Amount amount = *split_amount(text);
  const Number number = *amount.value(decimal);
  if (!number.is_whole || std::abs(number.value) < 0x1p53) return false;
  std::string digits(amount.digits.substr(amount.digits.find_first_of("123456789")));
  std::erase_if(digits, [](char c) { return !is_digit(c); });
  return digits != fmt::format("{:.0f}", std::abs(number.value));
}

/// Whether `read` takes every word that is not missing. If so, it keeps the evidence.
template <class Read>
bool reads_all(CsvColumn& column, std::string_view& stray, const Read& read) {
  Evidence evidence;
  for (const Word& word : column.words) {
    if (evidence.read_missing(word.cell, column.given.markers()) || read(evidence, word.cell)) {
      continue;
    }
    stray = word.cell;
    return false;
  }
  column.evidence = std::move(evidence);
  return true;
}

class ColumnConverter {
 public:
  ColumnConverter(CsvColumn& column, const Conversion& conversion)
      : column_(column),
        markers_(column.given.markers()),
        evidence_(column.evidence),
        conversion_(conversion),
        mark_(conversion.decimal.mark) {}

  ColumnPtr convert() {
    source_.format = column_.given;
    source_.format.date_format.clear();
    ColumnPtr data = convert_values();
    data->source = std::make_shared<ColumnSource>(std::move(source_));
    return data;
  }

 private:
  std::string about(std::string_view cell) const {
    return about_cell(conversion_.text, column_, cell);
  }
  void warn(std::string_view cell, std::string_view rest) {
    source_.warnings.push_back(about(cell).append(rest));
  }

  ColumnPtr convert_values() {
    if (column_.reading == Reading::verbatim_words) return as_verbatim_text();
    if (!conversion_.stray.empty()) refuse(conversion_.stray);
    switch (conversion_.content) {
      case Content::booleans:
        return with_missing_marks(booleans_of_words());
      case Content::numbers:
        source_.format.decimal = mark_;
        source_.bare_decimal = conversion_.decimal.bare_mark;
        source_.is_decimal_guessed = conversion_.decimal.certainty != Certainty::certain;
        if (const auto objection = objection_to_numbers(column_, conversion_.decimal)) {
          return as_text_because(*objection);
        }
        if (const auto objection = objection_to_rounding()) return as_text_because(*objection);
        return with_missing_marks(as_numbers());
      case Content::dates:
        if (const auto objection = objection_to_dates(column_)) return as_text_because(*objection);
        return with_missing_marks(as_dates());
      case Content::formatted_dates:
        return with_missing_marks(as_formatted_dates());
      default:
        return as_diagnosed_text();
    }
  }

  [[noreturn]] void refuse(std::string_view cell) const {
    fail("{}, which is not {}; correct it{}, or change the `types` option{}", about(cell),
         *column_.wanted, has_digit(cell) ? "" : ", list it in `na_values`",
         column_.wanted == ColumnType::datetime ? " or set `date_format`" : "");
  }

  /// Only the words can tell, since the decimal mark and the markers decide which are integers.
  std::optional<Objection> objection_to_rounding() const {
    if (column_.wanted || !evidence_.has(Trait::long_integer)) return {};
    bool are_integers = true;
    std::string_view altered;
    for (const Word& word : column_.words) {
      const std::string_view text = inside_of(word.cell);
      if (markers_.among_values(text)) continue;
      const Number number = *split_amount(text)->value(mark_);
      if (markers_.matches(number)) continue;
      are_integers &= number.integer.has_value();
      if (altered.empty() && is_altered_by_double(text, mark_)) altered = word.cell;
    }
    if (are_integers || altered.empty()) return {};
    return Objection{altered,
                     ", which a column of reals would round, so it stays text as typed; name a "
                     "type in the `types` option for numbers"};
  }

  /// Each word's value, or none where it is missing.
  template <class Value, class Read>
  std::vector<std::optional<Value>> values_of_words(const Read& read) const {
    std::vector<std::optional<Value>> values;
    values.reserve(column_.words.size());
    for (const Word& word : column_.words) {
      const bool is_missing = markers_.among_values(inside_of(word.cell));
      values.push_back(is_missing ? std::optional<Value>() : read(word.cell));
    }
    return values;
  }

  template <class Read>
  ColumnPtr integers_of_words(ColumnType type, const Read& read) const {
    const auto values = values_of_words<int64_t>(read);
    return make_integers(type, column_.data->size,
                         [&](int64_t row) { return values[column_.data->codes()[row]]; });
  }

  ColumnPtr booleans_of_words() const {
    return integers_of_words(ColumnType::boolean, [](std::string_view cell) {
      return std::optional<int64_t>(boolean_of(inside_of(cell), true));
    });
  }

  ColumnPtr numbers_of_words() const {
    bool are_integers = true;
    const auto values = values_of_words<Number>([&](std::string_view cell) {
      std::optional<Number> number = split_amount(inside_of(cell))->value(mark_);
      if (markers_.matches(*number)) return std::optional<Number>();
      if (column_.wanted == ColumnType::integer && !number->integer) {
        const double x = number->value;
        if (x != std::floor(x) || std::abs(x) > 0x1p53) refuse(cell);
        number->integer = static_cast<int64_t>(x);
      }
      are_integers &= number->integer.has_value();
      return number;
    });
    const auto number_at = [&](int64_t row) { return values[column_.data->codes()[row]]; };
    if (are_integers) {
      return make_integers(ColumnType::integer, column_.data->size, [&](int64_t row) {
        return number_at(row) ? number_at(row)->integer : std::nullopt;
      });
    }
    return make_reals(column_.data->size,
                      [&](int64_t row) { return number_at(row) ? number_at(row)->value : NAN; });
  }

  ColumnPtr numbers_as_read() const {
    ColumnData& data = *column_.data;
    for (int64_t row = 0; row < data.size && !markers_.numbers.empty(); ++row) {
      if (data.type == ColumnType::real) {
        if (markers_.matches({data.reals()[row]})) data.reals()[row] = NAN;
      } else if (markers_.matches({data.number(row), data.integers()[row]})) {
        data.integers()[row] = data.missing_integer;
      }
    }
    data.count_missing();
    return column_.data;
  }

  ColumnPtr as_numbers() {
    ColumnPtr numbers = column_.is_words() ? numbers_of_words() : numbers_as_read();
    const bool is_real =
        column_.wanted ? column_.wanted == ColumnType::real : numbers->missing == numbers->size;
    if (is_real && numbers->type != ColumnType::real) {
      numbers = make_reals(numbers->size, [&](int64_t row) { return numbers->number(row); });
    }
    const DecimalMarks::Choice& decimal = conversion_.decimal;
    if (decimal.certainty == Certainty::doubtful) {
      warn(decimal.cell, fmt::format(", read as {}; set the `decimal` option to say which is meant",
                                     split_amount(inside_of(decimal.cell))->value(mark_)->value));
    }
    if (evidence_.has(Trait::flag)) {
      warn(evidence_.first(Trait::flag),
           ", read as a number without its flag; make the column text in the `types` option to "
           "keep the flags");
    }
    source_.format.unit = evidence_.unit();
    const bool is_guessed = source_.is_decimal_guessed && evidence_.has(Trait::either_mark);
    // A column of plain integers says nothing about the mark.
    if (decimal.certainty == Certainty::assumed && !is_guessed) source_.format.decimal.reset();
    if (is_guessed || evidence_.has_decorations()) {
      keep_typed(*numbers);
    } else {
      numbers->typed.reset();
    }
    return numbers;
  }

  ColumnPtr as_dates() {
    source_.format.dayfirst = has_day_first(column_);
    const bool dayfirst = source_.format.dayfirst.value_or(false);
    const auto instant_of = [&](std::string_view text) {
      const std::optional<SpelledDate> date = parse_date(text, true);
      return date ? date->instant(dayfirst) : std::nullopt;
    };
    ColumnPtr dates = column_.data;
    if (column_.is_words()) {
      dates = integers_of_words(ColumnType::datetime,
                                [&](std::string_view cell) { return instant_of(inside_of(cell)); });
    } else if (dayfirst != column_.dayfirst) {
      dates = make_integers(ColumnType::datetime, dates->size,
                            [&](int64_t row) { return instant_of((*column_.data->typed)[row]); });
    } else {
      dates->type = ColumnType::datetime;
      dates->count_missing();
    }
    dates->has_time = evidence_.has(Trait::time);
    dates->is_utc = evidence_.has(Trait::zone);
    if (evidence_.has(Trait::short_year) && !column_.wanted) {
      const std::string_view cell = evidence_.first(Trait::short_year);
      warn(cell, fmt::format(", read as {}, since a year of two digits is taken to be from 1969 to "
                             "2068; make the column datetime or text in the `types` option",
                             instant_to_text(*instant_of(inside_of(cell)), false, false)));
    }
    if (evidence_.has(Trait::nanoseconds)) {
      warn(evidence_.first(Trait::nanoseconds),
           ", cut to the microsecond; make the column text in the `types` option to keep it all");
    }
    keep_typed(*dates);
    return dates;
  }

  ColumnPtr as_formatted_dates() {
    source_.format.date_format = column_.given.date_format;
    bool has_time = false;
    bool has_zone = false;
    ColumnPtr dates = integers_of_words(ColumnType::datetime, [&](std::string_view cell) {
      const SpelledDate date = *parse_date_as(inside_of(cell), column_.given.date_format);
      has_time |= date.has_time;
      has_zone |= date.has_zone;
      return date.instant(false);
    });
    dates->has_time = has_time || has_zone;
    dates->is_utc = has_zone;
    keep_typed(*dates);
    return dates;
  }

  ColumnPtr with_missing_marks(ColumnPtr data) {
    if (!evidence_.has(Trait::missing_mark)) return data;
    warn(evidence_.first(Trait::missing_mark),
         ", read as missing; set the `keep_default_na` option to false if it is a value");
    keep_typed(*data);
    return data;
  }

  void keep_typed(ColumnData& data) const {
    if (data.typed) return;
    if (!column_.is_words()) {
      data.typed = std::move(column_.data->typed);
      return;
    }
    std::vector<std::string_view> texts;
    for (const Word& word : column_.words) {
      texts.push_back(is_missing_word(inside_of(word.cell)) ? "" : inside_of(word.cell));
    }
    data.typed.emplace();
    for (const int32_t code : column_.data->codes()) data.typed->push_back(texts[code]);
  }

  bool is_missing_word(std::string_view content) const {
    if (markers_.among_words(content)) return true;
    if (markers_.numbers.empty()) return false;
    const std::optional<Number> number = parse_number(content, mark_);
    return number && markers_.matches(*number);
  }

  /// `level_of` gives "" for a missing cell.
  template <class LevelOf>
  ColumnPtr text_of_words(const LevelOf& level_of) const {
    std::vector<std::string> levels;
    levels.reserve(column_.words.size());
    for (const Word& word : column_.words) levels.push_back(level_of(word.cell));
    return make_text(levels, column_.data->size, [&](int64_t row) {
      const int32_t code = column_.data->codes()[row];
      return levels[code].empty() ? missing_code : code;
    });
  }

  ColumnPtr as_verbatim_text() const {
    return text_of_words([](std::string_view cell) {
      return cell.starts_with('"') ? content_of(cell) : std::string(cell);
    });
  }

  ColumnPtr as_text() const {
    return text_of_words([&](std::string_view cell) {
      const bool is_literal = conversion_.has_quoted_text && cell.starts_with('"');
      const bool is_missing =
          is_literal ? markers_.is_listed(inside_of(cell)) : is_missing_word(content_of(cell));
      return is_missing ? "" : unprotected_content(cell, conversion_.has_quoted_text);
    });
  }

  ColumnPtr as_text_because(const Objection& objection) {
    if (column_.wanted) fail("{}{}", about(objection.cell), objection.reason);
    if (!objection.reason.empty()) warn(objection.cell, objection.reason);
    if (objection.is_error) source_.error = source_.warnings.back();
    return as_text();
  }

  ColumnPtr as_diagnosed_text() {
    ColumnPtr text = as_text();
    if (column_.wanted) return text;
    if (const auto objection = diagnose_text(column_, *text, conversion_.has_quoted_text)) {
      warn(objection->cell, objection->reason);
      if (objection->is_error) source_.error = source_.warnings.back();
    }
    return text;
  }

  CsvColumn& column_;
  const Markers& markers_;
  const Evidence& evidence_;
  const Conversion& conversion_;
  char mark_;
  ColumnSource source_;
};

}  // namespace

Content examine_words(CsvColumn& column, bool has_quoted_text, std::string_view& stray) {
  if (column.reading == Reading::verbatim_words || column.wanted == ColumnType::text) {
    return Content::text;
  }
  const Markers& markers = column.given.markers();
  const bool is_expected = column.wanted.has_value();
  const auto all_words = [&](const auto& holds) {
    return std::all_of(column.words.begin(), column.words.end(),
                       [&](const Word& word) { return holds(word.cell); });
  };
  if (!is_expected) {
    if (has_quoted_text && !all_words([](auto cell) { return !cell.starts_with('"'); })) {
      return Content::text;
    }
    // A marker such as "?" means missing only among values.
    if (all_words([&](auto cell) { return markers.among_values(inside_of(cell)); })) {
      const bool is_blank =
          all_words([&](auto cell) { return markers.among_words(inside_of(cell)); });
      return is_blank ? Content::numbers : Content::text;
    }
  }
  std::string_view first_stray;
  const auto is = [&](ColumnType type, const auto& read) {
    const bool is_wanted =
        column.wanted == type || (type == ColumnType::real && column.wanted == ColumnType::integer);
    return (is_wanted || !is_expected) && reads_all(column, first_stray, read);
  };
  const auto boolean = [&](Evidence&, std::string_view cell) {
    return boolean_of(inside_of(cell), is_expected).has_value();
  };
  const auto formatted_date = [&](Evidence&, std::string_view cell) {
    return parse_date_as(inside_of(cell), column.given.date_format).has_value();
  };
  const auto number = [&](Evidence& evidence, std::string_view cell) {
    return evidence.read_amount(cell, '.', is_expected, markers) ||
           evidence.read_amount(cell, ',', is_expected, markers);
  };
  const auto date = [&](Evidence& evidence, std::string_view cell) {
    return evidence.read_date(cell, false, is_expected).has_value();
  };
  if (is(ColumnType::boolean, boolean)) return Content::booleans;
  if (!column.given.date_format.empty() && is(ColumnType::datetime, formatted_date)) {
    return Content::formatted_dates;
  }
  if (is(ColumnType::real, number)) return Content::numbers;
  if (is(ColumnType::datetime, date)) return Content::dates;
  if (is_expected) stray = first_stray;
  return Content::text;
}

bool was_read_rightly(const CsvColumn& column, DecimalMarks::Choice decimal) {
  if (column.reading == Reading::dates) return !objection_to_dates(column);
  if (objection_to_numbers(column, decimal)) return false;
  const bool needs_integers = column.wanted ? column.wanted == ColumnType::integer
                                            : column.evidence.has(Trait::long_integer);
  if (needs_integers && column.data->type == ColumnType::real) return false;
  if (!column.evidence.has(Trait::either_mark)) return true;
  // The fast path keeps neither the typed cells nor all that decides a doubtful mark.
  const bool needs_cells = column.reading == Reading::plain_numbers &&
                           decimal.certainty != Certainty::certain &&
                           !column.evidence.has(trait_of_mark(column.decimal));
  return decimal.mark == column.decimal && !needs_cells;
}

ColumnPtr convert_column(CsvColumn& column, const Conversion& conversion) {
  ColumnPtr data = ColumnConverter(column, conversion).convert();
  column.data.reset();
  column.words = {};
  return data;
}

}  // namespace spool::detail::io
