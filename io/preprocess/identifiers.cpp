// Text that differs in each row can teach a model nothing. Distinct integers may be measurements,
// and leaving one out costs far more than keeping an identifier, so they need further evidence.

#include <spool/io/preprocess/identifiers.h>
#include <spool/io/table/column_data.h>
#include <spool/io/text.h>

#include <algorithm>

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

bool are_distinct(std::span<const int64_t> values) {
  // A repeat usually shows early, which saves sorting the rest.
  for (std::size_t count = 1024;; count *= 32) {
    std::vector<int64_t> sorted(values.begin(), values.begin() + std::min(count, values.size()));
    if (!std::is_sorted(sorted.begin(), sorted.end())) std::sort(sorted.begin(), sorted.end());
    if (std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()) return false;
    if (count >= values.size()) return true;
  }
}

/// Whether the correlation is within three standard errors of zero.
bool is_unrelated(const Column& column, const Column& target) {
  const ColumnData& labels = data_of(target);
  const double center = column.mean();
  const auto label = [&](int64_t row) {
    return labels.type == ColumnType::text ? labels.codes()[row] : labels.number(row);
  };
  double sum = 0;
  double squares = 0;
  double products = 0;
  for (int64_t row = 0; row < labels.size; ++row) {
    const double y = label(row) - label(0);
    sum += y;
    squares += y * y;
    products += (data_of(column).number(row) - center) * y;
  }
  const double label_squares = squares - sum * sum / static_cast<double>(labels.size);
  return std::abs(products) <= 3 * column.std() * std::sqrt(label_squares);
}

}  // namespace

bool is_identifier(const Column& column, const Column* target, bool leads) {
  const ColumnData& data = data_of(column);
  const Hint hint = hint_of(column.name());
  // Dates and amounts that could not be read are distinct too, and must be refused.
  if (data.type == ColumnType::text) {
    return (data.error().empty() || hint == Hint::key) && is_text_key(data, hint);
  }
  if (data.type != ColumnType::integer || data.missing > 0 || data.size < 5 || hint == Hint::time ||
      (data.source && !data.source->format.unit.empty())) {
    return false;
  }
  if (hint == Hint::none && (!leads || target == nullptr || data.size < 20)) return false;
  if (!are_distinct(data.integers())) return false;
  if (hint == Hint::key) return true;
  // A running number stays dense when some rows are held out.
  if (column.max() - column.min() >= 3 * static_cast<double>(data.size)) return false;
  if (hint == Hint::counter) return true;
  const bool are_years = column.min() >= 1500 && column.max() <= 2200;
  const bool are_seconds = column.min() >= 1e9 && column.max() <= 4e9;
  // A short name is a variable's, such as x.
  return column.name().size() > 2 && !are_years && !are_seconds && is_unrelated(column, *target);
}

}  // namespace spool::detail::io
