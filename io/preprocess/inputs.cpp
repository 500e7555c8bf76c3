#include <spool/io/csv/protection.h>
#include <spool/io/preprocess/inputs.h>
#include <spool/io/table/amounts.h>
#include <spool/io/table/dates.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>

namespace spool::detail::io {
namespace {

class InputReader {
 public:
  InputReader(const char* op, const FittedColumn& fitted, const Column& given,
              std::vector<std::string>& warnings)
      : op_(op),
        fitted_(fitted),
        format_(fitted.format.value_or(CellFormat{})),
        given_(given),
        source_(data_of(given).source ? *data_of(given).source : no_source),
        warnings_(warnings) {}

  Input read() const {
    if (fitted_.categorical) return match_levels();
    return {fitted_, fitted_.type == ColumnType::datetime ? dates() : numbers()};
  }

 private:
  static inline const ColumnSource no_source;

  [[noreturn]] void refuse(const Column& text, std::size_t level, std::string_view problem) const {
    const std::span<const int32_t> codes = data_of(text).codes();
    const auto row =
        std::find(codes.begin(), codes.end(), static_cast<int32_t>(level)) - codes.begin();
    fail("{}: row {} of column {} is {}, {}", op_, row, shown(fitted_.name),
         shown(data_of(text).levels[level]), problem);
  }

  [[noreturn]] void refuse_stray(const Column& text, std::size_t level, const char* values) const {
    const bool holds_number = has_digit(data_of(text).levels[level]);
    refuse(text, level,
           fmt::format("but the column was fitted as {}; correct it{}", values,
                       holds_number ? "" : ", or list it in the `na_values` option"));
  }

  bool is_missing(std::string_view text) const {
    return format_.markers().among_values(text) || source_.format.markers().is_listed(text);
  }
  bool is_missing(const Number& number) const {
    return format_.markers().matches(number) || source_.format.markers().matches(number);
  }

  /// Reads each level in the first of two ways that suits them all. `read(level, way, value)` is
  /// false for one that it cannot read. If `is_open`, neither way is preferred, so they must agree.
  template <class Value, class Read>
  std::vector<Value> read_levels(const Column& text, bool is_open, const char* values,
                                 std::string_view open_problem, const Read& read) const {
    const std::vector<std::string>& levels = data_of(text).levels;
    std::vector<Value> results[2];
    const auto read_all = [&](int way) {
      for (const std::string& level : levels) {
        Value value{};
        if (!is_missing(level) && !read(level, way, value)) return false;
        results[way].push_back(value);
      }
      return true;
    };
    const bool suits_first = read_all(0);
    if (suits_first && !is_open) return results[0];
    const bool suits_second = read_all(1);
    if (suits_first && suits_second && results[0] != results[1]) {
      const auto differing =
          std::mismatch(results[0].begin(), results[0].end(), results[1].begin());
      refuse(text, differing.first - results[0].begin(), open_problem);
    }
    if (suits_first || suits_second) return results[suits_first ? 0 : 1];
    if (!source_.error.empty()) fail("{}: {}", op_, source_.error);
    refuse_stray(text, std::max(results[0].size(), results[1].size()), values);
  }

  Column dates() const {
    const bool has_own_format = !format_.date_format.empty() && data_of(given_).typed;
    if (given_.type() == ColumnType::datetime && !has_own_format) return given_;
    const Column text = as_text(given_);
    const std::optional<bool> dayfirst =
        source_.format.dayfirst ? source_.format.dayfirst : format_.dayfirst;
    const auto read = [&](const std::string& level, int way, std::optional<int64_t>& instant) {
      std::optional<SpelledDate> date;
      for (const CellFormat* format : {&source_.format, &format_}) {
        if (!date && !format->date_format.empty()) date = parse_date_as(level, format->date_format);
      }
      if (!date) date = parse_date(level, true);
      if (date) instant = date->instant(dayfirst.value_or(false) == (way == 0));
      return instant.has_value();
    };
    const auto instants = read_levels<std::optional<int64_t>>(
        text, !dayfirst, "dates", "whose day or month could be first; set the `dayfirst` option",
        read);
    return column_of(given_.name(),
                     make_integers(ColumnType::datetime, text.size(), [&](int64_t row) {
                       const int32_t code = data_of(text).codes()[row];
                       return code == missing_code ? std::nullopt : instants[code];
                     }));
  }

  /// An option or the later file itself outweighs the fit, and the fit outweighs a guess.
  std::optional<char> decimal() const {
    if (source_.format.decimal && !source_.is_decimal_guessed) return source_.format.decimal;
    if (fitted_.format) return format_.decimal;
    return source_.bare_decimal ? source_.bare_decimal : source_.format.decimal;
  }

  Column numbers() const {
    const ColumnData& data = data_of(given_);
    const bool has_other_mark = data.typed && decimal() && decimal() != source_.format.decimal;
    if (!given_.is_numeric() || has_other_mark) return numbers_of_text(as_text(given_));
    if (data.source) check_unit(given_, source_.format.unit);
    if (format_.markers().numbers.empty() || format_.own_markers == source_.format.own_markers) {
      return given_;
    }
    return column_of(given_.name(), make_reals(data.size, [&](int64_t row) {
                       return is_missing(Number{data.number(row)}) ? NAN : data.number(row);
                     }));
  }

  Column numbers_of_text(const Column& text) const {
    const auto read = [&](const std::string& level, int way, std::optional<double>& value) {
      if (const std::optional<bool> flag = parse_boolean(level)) return (value = *flag).has_value();
      const std::optional<Amount> amount = split_amount(level);
      if (!amount || (amount->unit_kind == UnitKind::other && amount->unit != format_.unit))
        return false;
      const char mark = decimal().value_or('.');
      const std::optional<Number> number = amount->value(way == 0 ? mark : other_mark(mark));
      if (number && !is_missing(*number)) value = number->value;
      return number.has_value();
    };
    const auto values = read_levels<std::optional<double>>(
        text, !decimal(), "numbers", "whose mark could group thousands; set the `decimal` option",
        read);

    std::string_view unit;
    std::optional<std::size_t> bare;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::optional<Amount> amount = split_amount(data_of(text).levels[i]);
      if (!amount || values[i].value_or(0) == 0) continue;
      if (amount->unit.empty()) {
        bare = i;
      } else if (!unit.empty() && amount->unit != unit) {
        refuse(text, i, fmt::format("but others are in {}; use one unit", shown(unit)));
      } else {
        unit = amount->unit;
      }
    }
    if (unit == "%" && bare)
      refuse(text, *bare, "but others have a per cent sign; write them alike");
    Column numbers = column_of(given_.name(), make_reals(text.size(), [&](int64_t row) {
                                 const int32_t code = data_of(text).codes()[row];
                                 return code == missing_code ? NAN : values[code].value_or(NAN);
                               }));
    check_unit(numbers, unit);
    return numbers;
  }

  /// A currency sign may come and go. A per cent sign changes the value a hundredfold.
  void check_unit(const Column& numbers, std::string_view unit) const {
    if (unit == format_.unit) return;
    if (!unit.empty() && !format_.unit.empty()) {
      fail("{}: column {} was fitted in {} but is now in {}; convert it", op_, shown(fitted_.name),
           shown(format_.unit), shown(unit));
    }
    if (unit != "%" && format_.unit != "%") return;
    const double largest = std::max(-numbers.min(), numbers.max());
    if (!(largest > 0)) return;
    const std::string change =
        fmt::format("column {} was fitted {} per cent signs but now has {}", shown(fitted_.name),
                    unit.empty() ? "with" : "without", unit.empty() ? "none" : "them");
    const bool are_fractions = unit.empty() ? largest <= std::max(1.0, 10 * std::abs(fitted_.fill))
                                            : std::abs(fitted_.fill) <= 1;
    if (!are_fractions) fail("{}: {}; write its values as in the fit", op_, change);
    warnings_.push_back(change + ", so 50% is taken to be 0.5");
  }

  int32_t level_of(const std::string& text, bool by_value) const {
    const auto find = [](const auto& levels, const std::string& key) {
      const auto match = levels.find(key);
      return match != levels.end() ? match->second : unseen;
    };
    int32_t level = find(fitted_.level_of_text, text);
    if (level == unseen && by_value) level = find(fitted_.level_of_value, canonical(text));
    if (level != unseen || !fitted_.format) return level;
    // A table that was read verbatim still has its padding, its protection and its markers.
    const std::string bare(text.starts_with('\'') && may_be_protected(text)
                               ? std::string_view(text).substr(1)
                               : trim(text));
    if ((level = find(fitted_.level_of_text, bare)) != unseen) return level;
    const std::optional<Number> number = parse_any_number(text);
    const bool is_marker =
        fitted_.type == ColumnType::text ? format_.markers().among_words(text) : is_missing(text);
    return is_marker || (number && is_missing(*number)) ? missing_code : unseen;
  }

  Input match_levels() const {
    // Classes that are numbers match by value, however they are typed.
    const bool has_numbers =
        fitted_.type == ColumnType::integer || fitted_.type == ColumnType::real;
    const bool is_respelled =
        data_of(given_).typed ||
        (!given_.is_numeric() && (fitted_.format || fitted_.type == ColumnType::real));
    Input input{
        fitted_,
        as_text(has_numbers && is_respelled ? numbers().map([](double x) { return x; }) : given_)};
    const bool by_value = given_.is_numeric() || fitted_.type != ColumnType::text;
    for (const std::string& level : data_of(input.column).levels) {
      const bool is_mark = fitted_.type == ColumnType::boolean && is_missing_mark(level);
      input.fitted_levels.push_back(is_mark ? missing_code : level_of(level, by_value));
    }
    return input;
  }

  const char* op_;
  const FittedColumn& fitted_;
  CellFormat format_;
  const Column& given_;
  const ColumnSource& source_;
  std::vector<std::string>& warnings_;
};

}  // namespace

std::string canonical(std::string_view text) {
  if (const auto flag = parse_boolean(text)) return *flag ? "True" : "False";
  const std::optional<Number> number = parse_any_number(text);
  if (!number) return "";
  const bool is_exact = number->integer && std::abs(number->value) >= 0x1p53;
  return is_exact ? std::to_string(*number->integer) : real_to_text(number->value + 0.0);
}

Input make_input(const char* op, const FittedColumn& fitted, const Column& given,
                 std::vector<std::string>& warnings) {
  return InputReader(op, fitted, given, warnings).read();
}

}  // namespace spool::detail::io
