#pragma once

// GPT-2's byte-pair encoding, from its merges.txt. Tokens 0 to 255 are single bytes, and each merge
// makes the next one. Words are cut as GPT-2 cuts ASCII; every other character counts as a letter.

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
    int stand_in = 256;
    for (const bool visible : {true, false}) {
      for (int byte = 0; byte < 256; ++byte) {
        if (visible != ((byte > 32 && byte < 127) || (byte > 160 && byte != 173))) continue;
        const int code = visible ? byte : stand_in++;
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
        R"('(s|t|re|ve|m|ll|d)| ?[^\s[:digit:][:punct:]]+| ?[0-9]+| ?[[:punct:]]+|\s+(?!\S)|\s+)");
    std::vector<int64_t> tokens;
    for (std::sregex_iterator word(text.begin(), text.end(), words), end; word != end; ++word) {
      std::vector<int64_t> pieces;
      for (const unsigned char byte : word->str()) pieces.push_back(byte_tokens_[byte]);
      while (merge_first(pieces)) {
      }
      tokens.insert(tokens.end(), pieces.begin(), pieces.end());
    }
    return tokens;
  }

  std::string decode(int64_t token) const { return token == end_of_text ? "\n" : texts_.at(token); }

 private:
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
