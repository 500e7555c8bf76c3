#pragma once

// UTF-8, and Unicode's classes and normal forms as Hugging Face's tokenizers has them.
//
// Note [Unicode versions]
// That library takes each property from another source, and their versions of Unicode are up to a
// decade apart. The ids depend on them: BERT strips an old accent and keeps a new one. So the
// classes come from unicode_tables.inc, which a script fills by trying every code point, and
// utf8proc and PCRE2 supply only what Unicode does not change between versions.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace spool::detail::tokenizer {

inline constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

/// The length of the longest prefix that is UTF-8.
std::size_t utf8_prefix_length(std::string_view bytes);
/// Moves `bytes` to the result, with U+FFFD for each bad sequence. What more bytes might still make
/// a character stays behind.
std::string take_characters(std::string& bytes);

// The rest take valid UTF-8.

char32_t next_multibyte(std::string_view text, std::size_t& position);
/// The character at `position`, which moves past it.
inline char32_t next_character(std::string_view text, std::size_t& position) {
  return (text[position] & 0x80) == 0 ? text[position++] : next_multibyte(text, position);
}
/// Where the character before `position` starts.
inline std::size_t previous_start(std::string_view text, std::size_t position) {
  while ((text[--position] & 0xC0) == 0x80) {
  }
  return position;
}
void append(std::string& text, char32_t code);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

bool is_whitespace(char32_t code);
/// Also format and private-use characters and U+FFFD, but not a tab or a line end.
bool is_control(char32_t code);
/// Also the symbols of ASCII.
bool is_punctuation(char32_t code);
bool is_number(char32_t code);
bool is_mark(char32_t code);
bool is_nonspacing_mark(char32_t code);
bool is_chinese(char32_t code);

/// Character by character, so a final sigma is not special.
std::string lowercase(std::string_view text);

struct NormalForm {
  bool compatibility = false;
  bool composed = false;
};
std::string normalize(std::string_view text, NormalForm form);

struct CodeRange {
  char32_t first, last;
};
struct CategoryRange {
  CodeRange codes;
  char category[3];
};
/// The characters whose general category PCRE2 may be too old to know.
std::span<const CategoryRange> recent_characters();

/// Byte-level BPE spells each byte as a visible character: itself, or else one from U+0100 on.
std::string spell_bytes(std::string_view bytes);
inline constexpr char32_t byte_alphabet_end = 0x144;
/// The inverse of `spell_bytes`. A token with any other character, such as an added one, is its own
/// bytes.
std::string spelled_bytes(std::string_view token);

}  // namespace spool::detail::tokenizer
