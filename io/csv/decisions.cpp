#include <spool/io/csv/decisions.h>

namespace spool::detail::io {
namespace {

using enum Trait;

std::string shown_cell(std::string_view cell) { return shown(content_of(cell)); }

char mark_in(std::string_view cell) {
  return cell[cell.find_first_of(".,", cell.find_first_of("0123456789"))];
}

/// For two cells that cannot be read alike. It names the later one first.
Objection conflict(const Evidence& evidence, Trait one, Trait other, std::string_view remedy) {
  if (evidence.first(one).data() < evidence.first(other).data()) std::swap(one, other);
  return {evidence.first(one),
          fmt::format(" beside {}; {}", shown_cell(evidence.first(other)), remedy), true};
}

/// Digits that are a label, so that a number would lose something.
std::optional<Objection> objection_to_codes(const Evidence& evidence, Reading reading) {
  const auto kept = [&](Trait trait, std::string_view why) {
    return Objection{evidence.first(trait),
                     fmt::format(", {}, so it stays text as typed; name a type in the `types` "
                                 "option for numbers",
                                 why)};
  };
  if (evidence.has(leading_zero)) return kept(leading_zero, "with a leading zero");
  // The fast path reads none of the other forms, and does not note their absence.
  if (reading == Reading::plain_numbers || evidence.has(unit)) return {};
  if (evidence.has(fraction)) return {};
  if (evidence.has(too_large)) return kept(too_large, "which int64 cannot hold");
  if (evidence.has(phone) && !evidence.has(minus)) return kept(phone, "like a telephone number");
  if (evidence.has(comma) && !evidence.has(not_address)) return kept(comma, "like an IP address");
  if (evidence.has(brackets) && !evidence.has(no_brackets))
    return Objection{evidence.first(brackets)};
  return {};
}

/// Decorations that could mean something else.
std::optional<Objection> objection_to_decorations(const Evidence& evidence) {
  const auto unsure = [&](Trait trait, std::string_view what) {
    return Objection{
        evidence.first(trait),
        fmt::format(
            ", which may or may not be {}; make the column real or text in the `types` option",
            what),
        true};
  };
  if (evidence.has(brackets) && evidence.has(minus) && !evidence.has(unit)) {
    return unsure(brackets, "negative");
  }
  if (evidence.has(trailing_minus) && !evidence.has(fraction) && !evidence.has(unit)) {
    return unsure(trailing_minus, "negative");
  }
  if (evidence.has(flag_like_unit) && !evidence.has(no_flag)) {
    return unsure(flag_like_unit, "a number with a unit");
  }
  return {};
}

}  // namespace

DecimalMarks::DecimalMarks(std::span<const CsvColumn> columns, char delimiter)
    : delimiter_(delimiter) {
  for (const CsvColumn& column : columns) {
    has_bare_points_ |= column.evidence.has(point) && !column.evidence.has_decorations();
    has_bare_commas_ |= column.evidence.has(comma) && !column.evidence.has_decorations();
    if (!column.wanted && objection_to_codes(column.evidence, column.reading)) continue;
    has_points_ |= column.evidence.has(point);
    has_commas_ |= column.evidence.has(comma);
  }
  // Dollars may keep their point in a file of decimal commas.
  if (has_points_ && has_commas_ && has_bare_points_ != has_bare_commas_) {
    has_points_ = has_bare_points_;
    has_commas_ = has_bare_commas_;
  }
}

DecimalMarks::Choice DecimalMarks::of(const CsvColumn& column) const {
  const Evidence& evidence = column.evidence;
  if (column.given.decimal) return {*column.given.decimal};
  if (evidence.has(point)) return {'.'};
  if (evidence.has(comma)) {
    return has_points_ ? Choice{',', Certainty::doubtful, evidence.first(comma)} : Choice{','};
  }
  if (evidence.has(either_mark)) {
    Choice choice = of_ambiguous(evidence);
    if (evidence.has_decorations()) return choice;
    const bool is_comma = has_bare_points_ != has_bare_commas_
                              ? has_bare_commas_
                              : delimiter_ == ';' && mark_in(evidence.first(either_mark)) == ',';
    choice.bare_mark = is_comma ? ',' : '.';
    if (choice.bare_mark != choice.mark)
      choice.certainty = std::max(choice.certainty, Certainty::assumed);
    return choice;
  }
  if (has_points_ != has_commas_) return {has_commas_ ? ',' : '.'};
  return {'.', delimiter_ == ',' && !has_commas_ ? Certainty::certain : Certainty::assumed};
}

DecimalMarks::Choice DecimalMarks::of_ambiguous(const Evidence& evidence) const {
  const std::string_view cell = evidence.first(either_mark);
  const auto choice = [&](char mark, Certainty certainty) { return Choice{mark, certainty, cell}; };
  const char typed = mark_in(cell);
  const bool is_money = evidence.unit_kind() == UnitKind::currency;

  if (has_points_ != has_commas_) {
    const char usual = has_points_ ? '.' : ',';
    if (typed == usual || is_money || (has_points_ && delimiter_ != ';')) return {usual};
    // A column of 48.137 and 52.520 beside prices of 3,50 may be from another program. One that
    // also has 950, but not 1500, is likely to group thousands.
    const bool is_grouped = evidence.has(below_thousand) && !evidence.has(ungrouped);
    return choice(usual, is_grouped ? Certainty::doubtful : Certainty::open);
  }
  if (is_among(evidence.unit(), {"$", "US$", "£", "¥", "₹"}) && delimiter_ != ';') return {'.'};
  // Prices seldom have three decimals, but those who write "1,459 €" never group with a comma.
  const bool is_continental = typed == ',' && delimiter_ == ';' && is_digit(inside_of(cell)[0]);
  if (is_money && !is_continental) return choice(other_mark(typed), Certainty::doubtful);
  // Only the delimiter is left: semicolons are usual where the comma is the decimal mark.
  if (typed == ',') return choice(delimiter_ == ';' ? ',' : '.', Certainty::doubtful);
  if (has_commas_ || delimiter_ == ';') return choice('.', Certainty::doubtful);
  return choice('.', delimiter_ == ',' ? Certainty::certain : Certainty::assumed);
}

std::optional<Objection> objection_to_numbers(const CsvColumn& column,
                                              DecimalMarks::Choice decimal) {
  const Evidence& evidence = column.evidence;
  if (!column.wanted) {
    if (auto objection = objection_to_codes(evidence, column.reading)) return objection;
  }
  if (evidence.has(second_unit)) {
    return conflict(evidence, unit, second_unit,
                    "use one unit, or make the column text in the `types` option");
  }
  if (evidence.unit_kind() == UnitKind::per_cent && evidence.has(no_unit)) {
    return conflict(evidence, unit, no_unit,
                    "write the per cent sign in every cell or in none, or make the column text in "
                    "the `types` option");
  }
  if (evidence.has(point) && evidence.has(comma)) {
    Objection two_marks = conflict(evidence, point, comma,
                                   "use one decimal mark and name it in the `decimal` option, or "
                                   "make the column text in the `types` option");
    // "1,2" and "103,104,105" are lists.
    two_marks.is_error = evidence.first(point).find('.') != std::string_view::npos;
    return two_marks;
  }
  if (const Trait other = trait_of_mark(other_mark(decimal.mark)); evidence.has(other)) {
    return Objection{evidence.first(other),
                     fmt::format(", which is no number with the `decimal` mark '{}'; give the "
                                 "column its own in the `column_decimal` option",
                                 decimal.mark),
                     true};
  }
  if (decimal.certainty == DecimalMarks::Certainty::open) {
    return Objection{
        decimal.cell,
        fmt::format(", but other columns have the decimal mark '{}'; set the `decimal` "
                    "option to that if this is thousands, or else give the column its "
                    "own mark in the `column_decimal` option",
                    decimal.mark),
        true};
  }
  return column.wanted ? std::nullopt : objection_to_decorations(evidence);
}

std::optional<bool> has_day_first(const CsvColumn& column) {
  if (column.given.dayfirst) return column.given.dayfirst;
  if (column.evidence.has(day_first) == column.evidence.has(month_first)) return {};
  return column.evidence.has(day_first);
}

std::optional<Objection> objection_to_dates(const CsvColumn& column) {
  const Evidence& evidence = column.evidence;
  const std::optional<bool> given = column.given.dayfirst;
  if (!column.wanted) {
    if (!evidence.has(not_season)) return Objection{};
    const bool is_version = !evidence.has(not_version) && !given &&
                            (evidence.has(month_first) || !evidence.has(day_first));
    if (is_version) {
      return Objection{evidence.first(short_year),
                       ", which stays text; set the `dayfirst` option if it is a date"};
    }
    if (evidence.has(zone) && evidence.has(no_zone)) {
      return conflict(evidence, zone, no_zone,
                      "give every time a zone, or make the column datetime in the `types` option "
                      "if those without one are in UTC");
    }
  }
  if (evidence.has(day_first) && evidence.has(month_first)) {
    return conflict(evidence, day_first, month_first,
                    "no `dayfirst` order fits both, so correct one, or make the column text in the "
                    "`types` option");
  }
  if (given) {
    const Trait other = *given ? month_first : day_first;
    if (!evidence.has(other)) return {};
    return Objection{
        evidence.first(other),
        fmt::format(", whose {} is first; change the `dayfirst` option", *given ? "month" : "day"),
        true};
  }
  if (evidence.has(month_first)) return {};
  if (evidence.suggests_year_first()) {
    return Objection{evidence.first(short_year),
                     ", whose year could be first or last; set the `dayfirst` option, or the "
                     "`date_format` option to a format such as \"%y/%m/%d\"",
                     true};
  }
  if (evidence.has(day_first) || !evidence.has(either_order)) return {};
  return Objection{evidence.first(either_order),
                   ", and no date in it shows whether the day or the month is first; set the "
                   "`dayfirst` option, or make the column text in the `types` option",
                   true};
}

}  // namespace spool::detail::io
