#include <spool/io/tokenizer/added_tokens.h>
#include <spool/io/tokenizer/unicode.h>

namespace spool::detail::tokenizer {

AddedTokens::AddedTokens(const Json& list, const Vocabulary& vocabulary,
                         const Normalizer& normalizer) {
  if (list.is_null()) return;
  word_character_ = regex_matcher(std::string("[").append(word_characters) + ']', list);
  for (const Json& entry : list.elements()) {
    const std::string content = entry["content"].string();
    if (content.empty() || ids_.contains(content)) continue;
    // Hugging Face numbers the new tokens in order, whatever ids the file gives them.
    const std::optional<int32_t> known = vocabulary.id(content);
    const auto id = known ? *known : static_cast<int32_t>(vocabulary.size() + new_count_++);
    const bool special = entry["special"].boolean_or(false);
    const bool normalized = entry["normalized"].boolean_or(!special);
    const Token& token = tokens_[id] = {.id = id,
                                        .text = normalized ? normalizer(content) : content,
                                        .special = special,
                                        .single_word = entry["single_word"].boolean_or(false),
                                        .lstrip = entry["lstrip"].boolean_or(false),
                                        .rstrip = entry["rstrip"].boolean_or(false)};
    if (!known && vocabulary.token(id) != nullptr) {
      entry.refuse("would get the id of another token, since the vocabulary's ids have a gap");
    }
    ids_.emplace(content, id);
    (normalized ? normalized_ : raw_).insert(token);
  }
}

const AddedTokens::Token* AddedTokens::find(std::string_view content) const {
  const auto found = ids_.find(std::string(content));
  return found == ids_.end() ? nullptr : find(found->second);
}

const AddedTokens::Token* AddedTokens::find(int64_t id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

void AddedTokens::split(std::string_view text, Search search, Ids& ids,
                        const OnPiece& on_text) const {
  const Trie& trie = search.normalized ? normalized_ : raw_;
  std::size_t done = 0;
  // Tokens that are themselves spaces would each scan the same run of spaces again.
  std::size_t spaces_end = 0;
  for (std::size_t position = 0; position < text.size();) {
    const Token* token = trie.longest_prefix(text.substr(position));
    const std::size_t begin = position;
    position += token != nullptr ? token->text.size() : 1;
    if (token == nullptr || (token->special && search.skip_special)) continue;
    if (token->single_word && touches_word(text, begin, position)) continue;

    std::string_view before = done < begin ? text.substr(done, begin - done) : "";
    if (token->lstrip) before = trim_end(before);
    if (!before.empty()) on_text(before);
    if (token->rstrip && spaces_end < position) {
      spaces_end = text.size() - trim_start(text.substr(position)).size();
    }
    const std::size_t end = token->rstrip ? spaces_end : position;
    // Nothing is left of a token that the last one stripped, if it strips towards that one.
    if (!token->lstrip || end > done) ids.push_back(token->id);
    done = end;
  }
  if (done < text.size()) on_text(text.substr(done));
}

bool AddedTokens::touches_word(std::string_view text, std::size_t begin, std::size_t end) const {
  std::string neighbours;
  if (begin > 0) {
    std::size_t previous = previous_start(text, begin);
    append(neighbours, next_character(text, previous));
  }
  if (end < text.size()) append(neighbours, next_character(text, end));
  bool found = false;
  word_character_(neighbours, [&](std::size_t, std::size_t) { found = true; });
  return found;
}

void AddedTokens::Trie::insert(const Token& token) {
  if (token.text.empty()) return;
  is_first_byte_[static_cast<unsigned char>(token.text[0])] = true;
  std::size_t node = 0;
  for (const unsigned char byte : token.text) {
    const auto [child, is_new] = children_.try_emplace(node * 256 + byte, tokens_.size());
    if (is_new) tokens_.push_back(nullptr);
    node = child->second;
  }
  if (tokens_[node] == nullptr) tokens_[node] = &token;
}

const AddedTokens::Token* AddedTokens::Trie::longest_prefix(std::string_view text) const {
  if (!is_first_byte_[static_cast<unsigned char>(text[0])]) return nullptr;
  const Token* longest = nullptr;
  std::size_t node = 0;
  for (const unsigned char byte : text) {
    const auto child = children_.find(node * 256 + byte);
    if (child == children_.end()) break;
    node = child->second;
    if (tokens_[node] != nullptr) longest = tokens_[node];
  }
  return longest;
}

}  // namespace spool::detail::tokenizer
