#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <clocale>
#include <cstdint>
#include <cstring>
#include <cwctype>
#include <numeric>

namespace spool::detail::io {
namespace {

struct Character {
  char32_t code = 0;
  /// 0 if the bytes are not UTF-8.
  std::size_t length = 0;
};

Character first_character(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || length > bytes.size()) return {};
  char32_t code = lead & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if ((bytes[i] & 0xC0) != 0x80) return {};
    code = code << 6 | (bytes[i] & 0x3F);
  }
  constexpr char32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  if (code < smallest[length] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return {};
  return {code, length};
}

void append_character(std::string& text, char32_t code) {
  const int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr char32_t lead[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(lead[trailing] | code >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
  }
}

char lower_ascii(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::size_t valid_text_length(std::string_view bytes) {
  std::size_t position = 0;
  while (position < bytes.size()) {
    if (uint64_t word = 0; bytes.size() - position >= sizeof word) {
      std::memcpy(&word, bytes.data() + position, sizeof word);
      // The subtraction sets the top bit of a NUL.
      if (((word | (word - 0x0101010101010101)) & 0x8080808080808080) == 0) {
        position += sizeof word;
        continue;
      }
    }
    const Character next = first_character(bytes.substr(position));
    if (next.code == 0) break;
    position += next.length;
  }
  return position;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view no_break_space = "\xC2\xA0";
  while (true) {
    if (text.starts_with(' ') || text.starts_with('\t')) {
      text.remove_prefix(1);
    } else if (text.ends_with(' ') || text.ends_with('\t')) {
      text.remove_suffix(1);
    } else if (text.starts_with(no_break_space)) {
      text.remove_prefix(2);
    } else if (text.ends_with(no_break_space)) {
      text.remove_suffix(2);
    } else {
      return text;
    }
  }
}

std::string fold_case(std::string_view text) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  std::string folded;
  while (!text.empty()) {
    auto [code, length] = first_character(text);
    if (length <= 1) {
      folded += lower_ascii(text[0]);
      length = 1;
    } else {
      if (code >= 0xFF01 && code <= 0xFF5E) code -= 0xFF01 - '!';
      append_character(folded, unicode != nullptr ? towlower_l(code, unicode) : code);
    }
    text.remove_prefix(length);
  }
  return folded;
}

bool equals_ignoring_case(std::string_view text, std::string_view lower) {
  return std::equal(text.begin(), text.end(), lower.begin(), lower.end(),
                    [](char a, char b) { return lower_ascii(a) == b; });
}

std::string one_line(std::string_view text, std::size_t limit) {
  std::string line;
  for (std::size_t count = 0; !text.empty(); ++count) {
    if (count == limit) return line + "...";
    const auto [code, length] = first_character(text);
    if (code == '\n' || code == '\r' || code == '\t') {
      line += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else if (code < 0x20 || (code >= 0x7F && code < 0xA0)) {
      const uint32_t value = length == 0 ? static_cast<unsigned char>(text[0]) : code;
      line += fmt::format("\\x{:02x}", value);
    } else {
      line += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return line;
}

std::string shown(std::string_view text) { return '"' + one_line(text, 60) + '"'; }

std::string suggest(std::string_view name, const std::vector<std::string>& names) {
  if (names.empty()) return "there are none";
  constexpr std::size_t compared = 100;
  const std::string wanted = fold_case(name.substr(0, compared));
  std::pair<std::size_t, std::size_t> nearest{SIZE_MAX, 0};
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::size_t distance = edit_distance(wanted, fold_case(names[i].substr(0, compared)));
    nearest = std::min(nearest, {distance, i});
  }
  constexpr std::size_t listed = 12;
  std::string list;
  for (std::size_t i = 0; i < std::min(names.size(), listed); ++i) {
    list += (i > 0 ? ", " : "") + one_line(names[i], 40);
  }
  if (names.size() > listed) list += fmt::format(" and {} more", names.size() - listed);
  if (3 * nearest.first > 2 * wanted.size()) return "the names are " + list;
  return fmt::format("did you mean {}? The names are {}", shown(names[nearest.second]), list);
}

NameIndex::NameIndex(std::vector<std::string> names) : names_(std::move(names)) {
  for (std::size_t i = 0; i < names_.size(); ++i) {
    exact_.emplace(names_[i], i);
    const auto [entry, is_new] = folded_.emplace(fold_case(trim(names_[i])), i);
    if (!is_new) entry->second.reset();
  }
}

std::optional<std::size_t> NameIndex::find(const std::string& name) const {
  if (const auto entry = exact_.find(name); entry != exact_.end()) return entry->second;
  const auto entry = folded_.find(fold_case(trim(name)));
  return entry != folded_.end() ? entry->second : std::nullopt;
}

std::size_t NameIndex::at(std::string_view context, const std::string& name) const {
  if (const auto position = find(name)) return *position;
  if (folded_.contains(fold_case(trim(name)))) {
    fail("{}: several columns match {} but for case; {}", context, shown(name),
         suggest(name, names_));
  }
  fail("{}: there is no column {}; {}", context, shown(name), suggest(name, names_));
}

}  // namespace spool::detail::io
