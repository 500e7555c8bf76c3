#pragma once

#include <spool/io/tokenizer/regex.h>
#include <spool/io/tokenizer/stages.h>

#include <array>

namespace spool::detail::tokenizer {

/// Tokens that are found in a text before the model sees it, such as <|endoftext|>.
class AddedTokens {
 public:
  struct Token {
    int32_t id;
    /// Normalised, if the token is looked for in normalised text.
    std::string text;
    bool special, single_word, lstrip, rstrip;
  };

  AddedTokens(const Json& list, const Vocabulary& vocabulary, const Normalizer& normalizer);

  /// Null if there is none.
  const Token* find(std::string_view content) const;
  const Token* find(int64_t id) const;
  /// How many of them the model's vocabulary lacks.
  int64_t new_count() const { return new_count_; }

  /// Which of the tokens to look for.
  struct Search {
    bool normalized, skip_special;
  };
  /// Goes through `text`, appending the tokens to `ids` and giving `on_text` what lies between.
  void split(std::string_view text, Search search, Ids& ids, const OnPiece& on_text) const;

 private:
  class Trie {
   public:
    void insert(const Token& token);
    /// The longest token that `text` starts with, or null.
    const Token* longest_prefix(std::string_view text) const;

   private:
    /// Most bytes of a text start no token, and this says so without hashing.
    std::array<bool, 256> is_first_byte_{};
    /// From a node times 256, plus a byte.
    std::unordered_map<std::size_t, std::size_t> children_;
    /// For each node.
    std::vector<const Token*> tokens_ = {nullptr};
  };

  bool touches_word(std::string_view text, std::size_t begin, std::size_t end) const;

  std::unordered_map<int64_t, Token> tokens_;
  std::unordered_map<std::string, int32_t> ids_;
  int64_t new_count_ = 0;
  Trie raw_, normalized_;
  Matcher word_character_;
};

}  // namespace spool::detail::tokenizer
