// Text that differs in each row can teach a model nothing. Distinct integers may be measurements,
// and leaving one out costs far more than keeping an identifier, so they need further evidence.

#include <spool/io/preprocess/identifiers.h>
#include <spool/io/table/column_data.h>
#include <spool/io/text.h>

#include <algorithm>
#include <array>

namespace spool::detail::io {
namespace {

/// In lower case, and split at anything but letters and between "customer" and "Id".
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char last = ' ';
  for (const char c : name) {
    const bool starts_word = !is_ascii_letter(last) || (last >= 'a' && c < 'a');
    if (is_ascii_letter(c) && starts_word) words.emplace_back();
    if (is_ascii_letter(c)) words.back() += static_cast<char>(c | 0x20);
    last = c;
  }
  return words;
}

enum class Hint : uint8_t { none, time, counter, key };

Hint hint_of(const std::string& name) {
  const std::vector<std::string> words = words_of(name);
  if (name == "#" || name.starts_with("Unnamed: ")) return Hint::counter;
  if (words.empty()) return Hint::none;
  const std::string& last = words.back();
  if (words[0] == "id" ||
      is_among(last, {"id", "ids", "key", "uid", "uuid", "guid", "pk", "sku"})) {
    return Hint::key;
  }
  for (const std::string& word : words) {
    if (is_among(word, {"time", "timestamp", "date",   "year",   "quarter", "month",   "week",
                        "day",  "days",      "hour",   "minute", "second",  "seconds", "sec",
                        "step", "epoch",     "period", "age",    "tick",    "frame",   "cycle"})) {
      return Hint::time;
    }
  }
  const bool counts_rows =
      last.ends_with("id") ||
      is_among(last,
               {"no",       "nr",      "num",     "number", "index",       "idx",     "row",
                "rownames", "serial",  "code",    "ref",    "record",      "obs",     "case",
                "entry",    "order",   "invoice", "ticket", "transaction", "account", "customer",
                "user",     "patient", "subject", "sample"});
  return counts_rows ? Hint::counter : Hint::none;
}

bool is_text_key(const ColumnData& data, Hint hint) {
  const int64_t present = data.size - data.missing;
  if (present < (hint == Hint::key ? 5 : 20) || 2 * present < data.size ||
      10 * std::ssize(data.levels) < 9 * present) {
    return false;
  }
  std::vector<int64_t> counts(data.levels.size());
  for (const int32_t code : data.codes()) {
    if (code != missing_code) ++counts[code];
  }
  return *std::max_element(counts.begin(), counts.end()) <= std::max<int64_t>(3, present / 100);
}

/// Whether at least `share` of the integers that are present are distinct.
bool are_distinct(const ColumnData& data, double share) {
  // Repeats usually show early, which saves sorting the rest.
  for (int64_t count = 1024;; count *= 32) {
    const std::span<const int64_t> values = data.integers().first(std::min(count, data.size));
    std::vector<int64_t> sorted(values.begin(), values.end());
    std::erase(sorted, data.missing_integer);
    if (!std::is_sorted(sorted.begin(), sorted.end())) std::sort(sorted.begin(), sorted.end());
    const auto distinct = std::unique(sorted.begin(), sorted.end()) - sorted.begin();
    if (static_cast<double>(distinct) < share * static_cast<double>(sorted.size())) return false;
    if (count >= data.size) return true;
  }
}

/// Whether neither a straight line nor the means of ten ranges of the column explain more of the
/// target than chance would. The ranges find a curve whose correlation is zero.
bool is_unrelated(const Column& column, const Column& target) {
  const ColumnData& labels = data_of(target);
  const auto label = [&](int64_t row) {
    return labels.type == ColumnType::text ? labels.codes()[row] : labels.number(row);
  };
  const auto rows = static_cast<double>(labels.size);
  double mean = 0;
  for (int64_t row = 0; row < labels.size; ++row) mean += label(row) / rows;

  constexpr int ranges = 10;
  const double center = column.mean();
  const double least = column.min();
  const double width = (column.max() - least + 1) / ranges;
  std::array<double, ranges> sums{};
  std::array<double, ranges> counts{};
  double squares = 0;
  double products = 0;
  for (int64_t row = 0; row < labels.size; ++row) {
    const double x = data_of(column).number(row);
    const double y = label(row) - mean;
    const int range = std::min(static_cast<int>((x - least) / width), ranges - 1);
    sums[range] += y;
    ++counts[range];
    squares += y * y;
    products += (x - center) * y;
  }
  double explained = 0;
  for (int i = 0; i < ranges; ++i) explained += sums[i] * sums[i] / std::max(counts[i], 1.0);
  // Chance passes three standard errors, or this chi-square of nine degrees, once in 370 times.
  constexpr double chi_square = 25.3;
  return std::abs(products) <= 3 * column.std() * std::sqrt(squares) &&
         explained * rows <= chi_square * squares;
}

}  // namespace

bool is_identifier(const Column& column, const Column* target, bool leads) {
  const ColumnData& data = data_of(column);
  const Hint hint = hint_of(column.name());
  // Dates and amounts that could not be read are distinct too, and must be refused.
  if (data.type == ColumnType::text) {
    return (data.error().empty() || hint == Hint::key) && is_text_key(data, hint);
  }
  const int64_t present = data.size - data.missing;
  if (data.type != ColumnType::integer || present < 5 || hint == Hint::time ||
      (data.source && !data.source->format.unit.empty())) {
    return false;
  }
  if (hint == Hint::key) return 2 * present >= data.size && are_distinct(data, 0.9);
  const bool can_compare = target != nullptr && data.size >= 20;
  if (data.missing > 0 || (hint == Hint::none && !(leads && can_compare))) return false;
  if (!are_distinct(data, 1)) return false;
  // A running number stays dense when some rows are held out. An account number is long instead.
  if (column.max() - column.min() >= 3 * static_cast<double>(data.size)) {
    return hint == Hint::counter && column.min() >= 1e5 && can_compare &&
           is_unrelated(column, *target);
  }
  if (hint == Hint::counter) return true;
  const bool are_years = column.min() >= 1500 && column.max() <= 2200;
  const bool are_seconds = column.min() >= 1e9 && column.max() <= 4e9;
  // A short name is a variable's, such as x.
  return column.name().size() > 2 && !are_years && !are_seconds && is_unrelated(column, *target);
}

}  // namespace spool::detail::io
