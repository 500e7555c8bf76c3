#include <spool/io/table/column_data.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/platform.h>

#include <algorithm>
#include <bit>
#include <unordered_map>

namespace spool::detail {

void ColumnData::count_missing() {
  if (type == ColumnType::text) {
    missing = std::count(codes().begin(), codes().end(), missing_code);
  } else if (type == ColumnType::real) {
    missing = std::count_if(reals().begin(), reals().end(), [](double x) { return std::isnan(x); });
  } else {
    missing = std::count(integers().begin(), integers().end(), missing_integer);
  }
}

namespace io {

void Buffer::resize(int64_t bytes) {
  void* const memory = std::realloc(memory_.get(), std::max<int64_t>(bytes, 1));
  if (memory == nullptr) {
    throw OutOfMemory(fmt::format("there is no memory for {} bytes of a table", bytes));
  }
  static_cast<void>(memory_.release());
  memory_.reset(memory);
  // Faults on small pages would cost as much as the parsing.
  if (bytes >= platform::huge_page) platform::ask_for_huge_pages(memory, bytes);
}

ColumnPtr make_reals(int64_t size, const std::function<double(int64_t)>& value_at) {
  auto column = std::make_shared<ColumnData>(ColumnType::real, size);
  for (int64_t row = 0; row < size; ++row) column->reals()[row] = value_at(row);
  column->count_missing();
  return column;
}

ColumnPtr make_integers(ColumnType type, int64_t size,
                        const std::function<std::optional<int64_t>(int64_t)>& value_at) {
  auto column = std::make_shared<ColumnData>(type, size);
  std::vector<int64_t> gaps;
  // One of the lowest `size` + 1 integers is free to stand for missing.
  std::vector<bool> is_taken(size + 1);
  for (int64_t row = 0; row < size; ++row) {
    if (const auto value = value_at(row)) {
      column->integers()[row] = *value;
      if (*value <= INT64_MIN + size) is_taken[*value - INT64_MIN] = true;
    } else {
      gaps.push_back(row);
    }
  }
  column->missing_integer += std::find(is_taken.begin(), is_taken.end(), false) - is_taken.begin();
  for (const int64_t row : gaps) column->integers()[row] = column->missing_integer;
  column->missing = std::ssize(gaps);
  return column;
}

ColumnPtr make_text(const std::vector<std::string>& levels, int64_t size,
                    const std::function<int32_t(int64_t)>& code_at) {
  auto column = std::make_shared<ColumnData>(ColumnType::text, size);
  std::vector<int32_t> new_code(levels.size(), missing_code);
  for (int64_t row = 0; row < size; ++row) {
    const int32_t code = column->codes()[row] = code_at(row);
    if (code != missing_code) new_code[code] = 0;
  }
  std::vector<int32_t> used;
  for (int32_t code = 0; code < std::ssize(levels); ++code) {
    if (new_code[code] != missing_code) used.push_back(code);
  }
  const auto by_text = [&](int32_t a, int32_t b) { return levels[a] < levels[b]; };
  if (!std::is_sorted(used.begin(), used.end(), by_text)) {
    std::sort(used.begin(), used.end(), by_text);
  }
  for (const int32_t code : used) {
    if (column->levels.empty() || column->levels.back() != levels[code]) {
      column->levels.push_back(levels[code]);
    }
    new_code[code] = static_cast<int32_t>(column->levels.size() - 1);
  }
  for (int32_t& code : column->codes()) {
    if (code != missing_code) code = new_code[code];
  }
  column->count_missing();
  return column;
}

namespace {

ColumnPtr take_text(const ColumnData& old, std::span<const int64_t> rows) {
  const int64_t size = std::ssize(rows);
  if (16 * rows.size() > old.levels.size()) {
    return make_text(old.levels, size, [&](int64_t i) { return old.codes()[rows[i]]; });
  }
  // A few rows must not cost a pass over all the levels.
  std::vector<std::string> levels;
  for (const int64_t row : rows) {
    levels.push_back(old.is_missing(row) ? "" : old.levels[old.codes()[row]]);
  }
  return make_text(levels, size, [&](int64_t i) {
    return old.is_missing(rows[i]) ? missing_code : static_cast<int32_t>(i);
  });
}

ColumnPtr take_values(const ColumnData& old, std::span<const int64_t> rows) {
  const int64_t size = std::ssize(rows);
  auto taken = std::make_shared<ColumnData>(old.type, size);
  taken->missing_integer = old.missing_integer;
  taken->has_time = old.has_time;
  taken->is_utc = old.is_utc;
  if (old.type == ColumnType::real) {
    for (int64_t i = 0; i < size; ++i) taken->reals()[i] = old.reals()[rows[i]];
  } else {
    for (int64_t i = 0; i < size; ++i) taken->integers()[i] = old.integers()[rows[i]];
  }
  taken->count_missing();
  if (old.typed) {
    taken->typed.emplace();
    for (const int64_t row : rows) taken->typed->push_back((*old.typed)[row]);
  }
  return taken;
}

/// A text column with the level `text_at(row)` for each distinct `key_at(row)` that is set.
template <class Key, class KeyAt, class TextAt>
ColumnPtr group_rows(int64_t size, const KeyAt& key_at, const TextAt& text_at) {
  std::vector<std::string> levels;
  std::unordered_map<Key, int32_t> code_of_key;
  std::vector<int32_t> codes(size, missing_code);
  for (int64_t row = 0; row < size; ++row) {
    const std::optional<Key> key = key_at(row);
    if (!key) continue;
    const auto [entry, is_new] = code_of_key.try_emplace(*key, levels.size());
    if (is_new) levels.emplace_back(text_at(row));
    codes[row] = entry->second;
  }
  return make_text(levels, size, [&](int64_t row) { return codes[row]; });
}

}  // namespace

Column take_rows(const Column& column, std::span<const int64_t> rows) {
  const ColumnData& old = data_of(column);
  ColumnPtr taken = old.type == ColumnType::text ? take_text(old, rows) : take_values(old, rows);
  taken->source = old.source;
  return column_of(column.name(), std::move(taken));
}

Column as_text(const Column& column) {
  const ColumnData& data = data_of(column);
  if (data.type == ColumnType::text) return column;
  ColumnPtr text;
  if (data.typed) {
    const auto cell_at = [&](int64_t row) { return (*data.typed)[row]; };
    const auto key_at = [&](int64_t row) {
      const std::string_view cell = cell_at(row);
      return cell.empty() ? std::nullopt : std::optional(cell);
    };
    text = group_rows<std::string_view>(data.size, key_at, cell_at);
  } else {
    const auto bits_at = [&](int64_t row) -> std::optional<int64_t> {
      if (data.is_missing(row)) return {};
      return data.type == ColumnType::real ? std::bit_cast<int64_t>(data.reals()[row])
                                           : data.integers()[row];
    };
    text = group_rows<int64_t>(data.size, bits_at, [&](int64_t row) { return column.text(row); });
  }
  text->source = data.source;
  return column_of(column.name(), std::move(text));
}

bool loses_spread_in_float32(const ColumnData& data) {
  // float32 has 24 bits, so these leave the spread 12 of them, or 16 where every unit counts.
  const double max_ratio = data.type == ColumnType::real ? 4096 : 256;
  double least = INFINITY;
  double most = -INFINITY;
  bool is_altered = false;
  for (int64_t row = 0; row < data.size; ++row) {
    const double x = data.number(row);
    if (!std::isfinite(x)) continue;
    least = std::min(least, x);
    most = std::max(most, x);
    // Further values can only lower the ratio.
    if ((most - least) * max_ratio > std::max(-least, most)) return false;
    is_altered |= static_cast<float>(x) != x;
  }
  return is_altered && least < most;
}

std::string real_to_text(double value) {
  std::string text = fmt::format("{}", value);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

}  // namespace io
}  // namespace spool::detail
