#pragma once

// The stages between a text and its ids, in order, each read from its field of a tokenizer.json.
// They take valid UTF-8 and keep no state between calls.

#include <spool/io/tokenizer/json.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace spool::detail::tokenizer {

using Ids = std::vector<int64_t>;
using OnPiece = std::function<void(std::string_view piece)>;

/// For a regex's brackets: what `Whitespace` and `single_word` take a word to be made of.
inline constexpr std::string_view word_characters = R"(\w\u200c\u200d)";

class Vocabulary {
 public:
  /// From an object of tokens and their ids.
  explicit Vocabulary(const Json& vocab);
  // The keys of one map are views of the other's values.
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  std::optional<int32_t> id(std::string_view token) const;
  /// Null if there is none.
  const std::string* token(int64_t id) const;
  int64_t size() const { return std::ssize(ids_); }
  /// The bytes of the longest token.
  std::size_t longest() const { return longest_; }

 private:
  std::unordered_map<int64_t, std::string> tokens_;
  std::unordered_map<std::string_view, int32_t> ids_;
  std::size_t longest_ = 0;
};

using Normalizer = std::function<std::string(std::string_view text)>;
Normalizer read_normalizer(const Json& normalizer);

/// Cuts a text into words, none of them empty.
using PreTokenizer = std::function<void(std::string_view text, const OnPiece& on_word)>;
PreTokenizer read_pre_tokenizer(const Json& pre_tokenizer);

struct Model {
  std::shared_ptr<const Vocabulary> vocabulary;
  /// Appends the ids of one word.
  std::function<void(std::string_view word, Ids& ids)> encode;
};
Model read_model(const Json& model);

/// The bytes that a token adds to a text, which may be only part of a character.
using Decoder = std::function<std::string(const std::string& token, bool is_first)>;
Decoder read_decoder(const Json& decoder);

}  // namespace spool::detail::tokenizer
