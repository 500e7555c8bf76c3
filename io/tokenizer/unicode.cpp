#include <spool/io/tokenizer/unicode.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>
#include <vector>

namespace spool::detail::tokenizer {
namespace {

struct CasePair {
  char32_t capital, lower;
};

namespace tables {
#include <spool/io/tokenizer/unicode_tables.inc>
}

bool contains(std::span<const CodeRange> ranges, char32_t code) {
  if (code < ranges.front().first) return false;
  const auto range = std::partition_point(ranges.begin(), ranges.end(),
                                          [&](CodeRange each) { return each.last < code; });
  return range != ranges.end() && range->first <= code;
}

/// The most bytes that could begin a character, and at least one.
struct Sequence {
  std::size_t length;
  bool is_character;
};

Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80};
  // The second byte's limits rule out overlong forms, surrogates and what is past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const std::size_t whole = std::countl_one(lead);
  std::size_t length = 1;
  for (; length < std::min(whole, bytes.size()); ++length, low = 0x80, high = 0xBF) {
    const auto byte = static_cast<unsigned char>(bytes[length]);
    if (byte < low || byte > high) break;
  }
  return {length, length == whole};
}

struct Character {
  utf8proc_int32_t code;
  int combining_class;
};

/// utf8proc's own normalisation is not used, since it sorts a run of marks in quadratic time.
std::vector<Character> decompose(std::string_view text, bool compatibility) {
  const auto options =
      utf8proc_option_t(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<Character> result;
  result.reserve(text.size());
  for (std::size_t position = 0; position < text.size();) {
    const auto code = static_cast<utf8proc_int32_t>(next_character(text, position));
    if (!contains(tables::normalizable, code)) {
      result.push_back({code, 0});
      continue;
    }
    utf8proc_int32_t parts[18];  // U+FDFA has the most
    const auto count = utf8proc_decompose_char(code, parts, std::size(parts), options, nullptr);
    for (const utf8proc_int32_t part : std::span(parts, count)) {
      result.push_back({part, utf8proc_get_property(part)->combining_class});
    }
  }
  const auto is_starter = [](Character each) { return each.combining_class == 0; };
  for (auto marks = result.begin(); marks != result.end();) {
    marks = std::find_if_not(marks, result.end(), is_starter);
    const auto end = std::find_if(marks, result.end(), is_starter);
    if (end - marks > 1) {
      std::stable_sort(marks, end, [](Character a, Character b) {
        return a.combining_class < b.combining_class;
      });
    }
    marks = end;
  }
  return result;
}

/// Replaces `starter` with the one character that it and `next` make, if there is one.
bool combine(Character& starter, Character next) {
  if (next.code < 0x300) return false;
  utf8proc_int32_t pair[] = {starter.code, next.code};
  const auto options = utf8proc_option_t(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  // utf8proc 2.8 drops U+11A7 after a Hangul syllable, and leaves the syllable as it was.
  if (utf8proc_normalize_utf32(pair, 2, options) != 1 || pair[0] == starter.code) return false;
  if (!contains(tables::normalizable, pair[0])) return false;
  starter.code = pair[0];
  return true;
}

void compose(std::vector<Character>& characters) {
  Character* starter = nullptr;
  Character* end = characters.data();
  for (const Character next : characters) {
    const bool reaches_starter =
        starter != nullptr &&
        (starter + 1 == end || end[-1].combining_class < next.combining_class);
    if (reaches_starter && combine(*starter, next)) continue;
    if (next.combining_class == 0) starter = end;
    *end++ = next;
  }
  characters.resize(end - characters.data());
}

struct ByteSpelling {
  std::array<char32_t, 256> character{};
  /// -1 for a character that spells none.
  std::array<int, byte_alphabet_end> byte{};
};

constexpr ByteSpelling byte_spelling = [] {
  ByteSpelling result;
  result.byte.fill(-1);
  char32_t spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    result.character[byte] = visible ? byte : spare++;
    result.byte[result.character[byte]] = byte;
  }
  return result;
}();

}  // namespace

std::size_t utf8_prefix_length(std::string_view bytes) {
  std::size_t position = 0;
  while (position < bytes.size()) {
    const Sequence next = first_sequence(bytes.substr(position));
    if (!next.is_character) break;
    position += next.length;
  }
  return position;
}

std::string take_characters(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Sequence next = first_sequence(rest);
    if (!next.is_character && next.length == rest.size()) break;
    text += next.is_character ? rest.substr(0, next.length) : replacement_character;
    rest.remove_prefix(next.length);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

char32_t next_multibyte(std::string_view text, std::size_t& position) {
  utf8proc_int32_t code = 0;
  position += utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[position]),
                               static_cast<utf8proc_ssize_t>(text.size() - position), &code);
  return code;
}

void append(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  utf8proc_uint8_t bytes[4];
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes);
  text.append(reinterpret_cast<const char*>(bytes), length);
}

std::string_view trim_start(std::string_view text) {
  for (std::size_t length = 0; !text.empty() && is_whitespace(next_character(text, length));) {
    text.remove_prefix(std::exchange(length, 0));
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty()) {
    const std::size_t last = previous_start(text, text.size());
    if (!trim_start(text.substr(last)).empty()) break;
    text = text.substr(0, last);
  }
  return text;
}

bool is_whitespace(char32_t code) {
  static constexpr CodeRange spaces[] = {{0x85, 0x85},     {0xA0, 0xA0},     {0x1680, 0x1680},
                                         {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F},
                                         {0x205F, 0x205F}, {0x3000, 0x3000}};
  return code == ' ' || (code >= '\t' && code <= '\r') || contains(spaces, code);
}

bool is_control(char32_t code) {
  if (code < ' ') return code != '\t' && code != '\n' && code != '\r';
  return code == 0x7F || contains(tables::controls, code);
}

bool is_punctuation(char32_t code) {
  static constexpr CodeRange ascii[] = {{'!', '/'}, {':', '@'}, {'[', '`'}, {'{', '~'}};
  return code < 0x80 ? contains(ascii, code) : contains(tables::punctuation, code);
}

bool is_number(char32_t code) {
  return (code >= '0' && code <= '9') || contains(tables::numbers, code);
}

bool is_mark(char32_t code) { return contains(tables::marks, code); }
bool is_nonspacing_mark(char32_t code) { return contains(tables::nonspacing_marks, code); }
bool is_chinese(char32_t code) { return contains(tables::chinese, code); }

std::string lowercase(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (std::size_t position = 0; position < text.size();) {
    const char32_t code = next_character(text, position);
    if (code < 0x80) {
      append(result, code >= 'A' && code <= 'Z' ? code - 'A' + 'a' : code);
      continue;
    }
    const auto& recent = tables::recent_capitals;
    const CasePair* pair = std::partition_point(std::begin(recent), std::end(recent),
                                                [&](CasePair each) { return each.capital < code; });
    const bool is_recent = pair != std::end(recent) && pair->capital == code;
    append(result, is_recent ? pair->lower : utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
    // The only capital whose lower case is two characters.
    if (code == U'\u0130') append(result, U'\u0307');
  }
  return result;
}

std::string normalize(std::string_view text, NormalForm form) {
  std::vector<Character> characters = decompose(text, form.compatibility);
  if (form.composed) compose(characters);
  std::string result;
  result.reserve(text.size());
  for (const Character each : characters) append(result, each.code);
  return result;
}

std::span<const CategoryRange> recent_characters() { return tables::recent_categories; }

std::string spell_bytes(std::string_view bytes) {
  std::string token;
  for (const unsigned char byte : bytes) append(token, byte_spelling.character[byte]);
  return token;
}

std::string spelled_bytes(std::string_view token) {
  std::string bytes;
  for (std::size_t position = 0; position < token.size();) {
    const char32_t code = next_character(token, position);
    if (code >= byte_spelling.byte.size() || byte_spelling.byte[code] < 0)
      return std::string(token);
    bytes += static_cast<char>(byte_spelling.byte[code]);
  }
  return bytes;
}

}  // namespace spool::detail::tokenizer
