#pragma once

// GPT-2's byte-pair encoding, from its merges.txt. Tokens 0 to 255 are single bytes, and each merge
// makes the next one. Words are split by Unicode's classes, which the standard library lacks, so a
// character outside ASCII and the ranges below is refused.

#include <algorithm>
#include <bit>
#include <fstream>
#include <map>
#include <regex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

class Tokenizer {
 public:
  static constexpr int64_t end_of_text = 50256;

  explicit Tokenizer(const std::string& merges_path) {
    // The file spells each byte as a visible character: itself if it is one, or one from 256 up.
    std::map<std::string, int64_t> spelled;
    int placeholder = 256;
    for (const bool visible : {true, false}) {
      for (int byte = 0; byte < 256; ++byte) {
        if (visible != ((byte > 32 && byte < 127) || (byte > 160 && byte != 173))) continue;
        const int code = visible ? byte : placeholder++;
        const std::string utf8 =
            code < 128 ? std::string(1, char(code))
                       : std::string{char(0xC0 | code >> 6), char(0x80 | (code & 63))};
        spelled[utf8] = byte_tokens_[byte] = std::ssize(texts_);
        texts_.emplace_back(1, char(byte));
      }
    }
    std::ifstream file(merges_path);
    std::string left;
    std::string right;
    std::getline(file, left);  // the version
    while (file >> left >> right && spelled.contains(left) && spelled.contains(right)) {
      const std::pair pair = {spelled[left], spelled[right]};
      spelled[left + right] = merges_[pair] = std::ssize(texts_);
      texts_.push_back(texts_[pair.first] + texts_[pair.second]);
    }
    if (std::ssize(texts_) != end_of_text) {
      throw std::runtime_error(merges_path + " does not hold GPT-2's 50,000 merges");
    }
  }

  std::vector<int64_t> encode(const std::string& text) const {
    static const std::regex words(
        R"('(s|t|re|ve|m|ll|d)| ?[a-zA-Z]+| ?[0-9]+| ?[^\sa-zA-Z0-9]+|\s+(?!\S)|\s+)");
    const std::string ascii = as_ascii(text);
    std::vector<int64_t> tokens;
    for (std::sregex_iterator word(ascii.begin(), ascii.end(), words), end; word != end; ++word) {
      std::vector<int64_t> pieces;
      for (const unsigned char byte : text.substr(word->position(), word->length())) {
        pieces.push_back(byte_tokens_[byte]);
      }
      while (merge_first(pieces)) {
      }
      tokens.insert(tokens.end(), pieces.begin(), pieces.end());
    }
    return tokens;
  }

  std::string decode(int64_t token) const { return token == end_of_text ? "\n" : texts_.at(token); }

 private:
  /// An ASCII character of the same class as the code point, or 0 if its class is not known here.
  static char placeholder_for(char32_t code) {
    using Range = std::pair<char32_t, char32_t>;
    // Latin, Greek, Cyrillic, kana, Han and Hangul.
    constexpr Range letters[] = {
        {0xC0, 0xD6},     {0xD8, 0xF6},     {0xF8, 0x2AF},    {0x388, 0x38A},   {0x38E, 0x3A1},
        {0x3A3, 0x3F5},   {0x400, 0x481},   {0x1E00, 0x1EFF}, {0x3041, 0x3096}, {0x30A1, 0x30FA},
        {0x30FC, 0x30FF}, {0x4E00, 0x9FA5}, {0xAC00, 0xD7A3}};
    // Punctuation, currencies, arrows, mathematics and emoji.
    constexpr Range symbols[] = {
        {0xA1, 0xA9},     {0xAB, 0xB1},     {0xBB, 0xBB},      {0xBF, 0xBF},     {0xD7, 0xD7},
        {0xF7, 0xF7},     {0x2010, 0x2027}, {0x20A0, 0x20BF},  {0x2190, 0x23FF}, {0x2500, 0x2775},
        {0x3001, 0x3003}, {0xFF01, 0xFF0F}, {0x1F300, 0x1F6D7}};
    const auto holds = [&](const Range& range) {
      return range.first <= code && code <= range.second;
    };
    if (std::ranges::any_of(letters, holds)) return 'x';
    return std::ranges::any_of(symbols, holds) ? '!' : 0;
  }

  /// UTF-8 `text` with a placeholder for each byte outside ASCII, so that its words keep their
  /// offsets.
  static std::string as_ascii(std::string text) {
    for (size_t at = 0; at < text.size(); ++at) {
      const auto lead = static_cast<unsigned char>(text[at]);
      const size_t length = std::countl_one(lead);
      if (length == 0) continue;
      char32_t code = lead & (0x7F >> length);
      size_t read = 1;
      for (; read < length && (text[at + read] & 0xC0) == 0x80; ++read) {
        code = code << 6 | (text[at + read] & 0x3F);
      }
      const char placeholder = read == length ? placeholder_for(code) : '\0';
      if (placeholder == 0) {
        throw std::runtime_error("this tokenizer does not know how GPT-2 cuts \"" +
                                 text.substr(at, read) + "\", at byte " + std::to_string(at) +
                                 " of the prompt; leave it out");
      }
      text.replace(at, length, length, placeholder);
    }
    return text;
  }

  /// Applies the earliest merge that fits, if any does.
  bool merge_first(std::vector<int64_t>& pieces) const {
    int64_t best = end_of_text;
    int64_t at = 0;
    for (int64_t i = 0; i + 1 < std::ssize(pieces); ++i) {
      const auto merge = merges_.find({pieces[i], pieces[i + 1]});
      if (merge == merges_.end() || merge->second >= best) continue;
      best = merge->second;
      at = i;
    }
    if (best == end_of_text) return false;
    pieces[at] = best;
    pieces.erase(pieces.begin() + at + 1);
    return true;
  }

  int64_t byte_tokens_[256] = {};
  std::vector<std::string> texts_;
  std::map<std::pair<int64_t, int64_t>, int64_t> merges_;
};
