#include <spool/io/text.h>
#include <spool/io/tokenizer/stages.h>
#include <spool/io/tokenizer/unicode.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <queue>
#include <utility>

namespace spool::detail::tokenizer {
namespace {

int32_t id_of(const Vocabulary& vocabulary, std::string_view token, const Json& place) {
  if (const auto id = vocabulary.id(token)) return *id;
  place.refuse(format_message("needs the token {}, which the vocabulary lacks", io::shown(token)));
}

/// Byte-pair encoding: starts from a word's characters, and joins the neighbours that come first in
/// the list of merges until none are in it.
class Bpe {
 public:
  Bpe(const Json& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        prefix_(model["continuing_subword_prefix"].string_or("")),
        suffix_(model["end_of_word_suffix"].string_or("")),
        fuse_unknown_(model["fuse_unk"].boolean_or(false)),
        ignore_merges_(model["ignore_merges"].boolean_or(false)) {
    if (const Json dropout = model["dropout"]; !dropout.is_null() && dropout.number() != 0) {
      dropout.unsupported("merges that are skipped at random", "a dropout of null or 0");
    }
    if (const Json fallback = model["byte_fallback"]; fallback.boolean_or(false)) {
      fallback.unsupported("SentencePiece's byte tokens", "byte-level BPE");
    }
    if (!model["unk_token"].is_null()) unknown_ = model["unk_token"].string();
    for (char32_t code = 0; prefix_.empty() && suffix_.empty() && code < byte_alphabet_end;
         ++code) {
      std::string token;
      append(token, code);
      character_ids_.push_back(vocabulary.id(token));
    }
    const std::vector<Json> merges = model["merges"].elements();
    merges_.reserve(merges.size());
    for (std::size_t rank = 0; rank < merges.size(); ++rank) read_merge(merges[rank], rank);
  }

  void operator()(std::string_view word, Ids& ids) const {
    if (const auto id = ignore_merges_ ? vocabulary_.id(word) : std::nullopt) {
      return ids.push_back(*id);
    }
    std::vector<Symbol> symbols = characters(word);
    merge(symbols);
    for (std::size_t i = 0; i < symbols.size(); i = symbols[i].next) ids.push_back(symbols[i].id);
  }

 private:
  /// A node of a linked list. One that was merged into its left neighbour has the id -1.
  struct Symbol {
    int32_t id;
    std::size_t previous, next;
  };
  struct Merge {
    uint32_t rank;
    int32_t id;
  };
  struct Candidate {
    Merge merge;
    std::size_t left;
    /// The queue gives the greatest, which is the leftmost of the lowest rank.
    bool operator<(const Candidate& other) const {
      return merge.rank != other.merge.rank ? merge.rank > other.merge.rank : left > other.left;
    }
  };

  static uint64_t key(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

  /// Either "a b" or ["a", "b"].
  void read_merge(const Json& merge, uint32_t rank) {
    std::string_view left;
    std::string_view right;
    if (merge.is_string()) {
      const std::string_view both = merge.string();
      if (both.starts_with("#version")) return;
      if (std::ranges::count(both, ' ') != 1)
        merge.refuse("must be two tokens and a space between");
      left = both.substr(0, both.find(' '));
      right = both.substr(left.size() + 1);
    } else {
      const std::vector<Json> pair = merge.elements();
      if (pair.size() != 2) merge.refuse("must be two tokens");
      left = pair[0].string();
      right = pair[1].string();
    }
    const uint64_t pair = key(id_of(vocabulary_, left, merge), id_of(vocabulary_, right, merge));
    if (!right.starts_with(prefix_)) merge.refuse("lacks the continuing_subword_prefix");
    const std::string joined = std::string(left).append(right.substr(prefix_.size()));
    merges_[pair] = {rank, id_of(vocabulary_, joined, merge)};
  }

  std::vector<Symbol> characters(std::string_view word) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.size());
    bool after_unknown = false;
    for (std::size_t position = 0; position < word.size();) {
      const std::size_t start = position;
      const char32_t code = next_character(word, position);
      const auto token = [&] {
        return std::string(start > 0 ? prefix_ : "")
            .append(word.substr(start, position - start))
            .append(position == word.size() ? suffix_ : "");
      };
      auto id = code < character_ids_.size() ? character_ids_[code] : vocabulary_.id(token());
      const bool is_fused = std::exchange(after_unknown, !id) && fuse_unknown_;
      // With no unk_token the character is left out, as it was when the model was trained.
      if (!id && unknown_ && !is_fused) id = unknown_id(token());
      if (id) symbols.push_back({*id, symbols.size() - 1, symbols.size() + 1});
    }
    return symbols;
  }

  /// Published files name an unk_token that they lack and never need, so loading does not check it.
  int32_t unknown_id(std::string_view character) const {
    if (const auto id = vocabulary_.id(*unknown_)) return *id;
    fail("encode: the vocabulary has neither {} nor its unk_token {}; add one to the file",
         io::shown(character), io::shown(*unknown_));
  }

  /// The merge of the symbol at `left` with the next, if both exist and have one.
  const Merge* find_merge(const std::vector<Symbol>& symbols, std::size_t left) const {
    if (left >= symbols.size() || symbols[left].next >= symbols.size()) return nullptr;
    const auto found = merges_.find(key(symbols[left].id, symbols[symbols[left].next].id));
    return found == merges_.end() ? nullptr : &found->second;
  }

  void merge(std::vector<Symbol>& symbols) const {
    std::vector<Candidate> room;
    room.reserve(symbols.size());
    std::priority_queue<Candidate> queue({}, std::move(room));
    const auto consider = [&](std::size_t left) {
      if (const Merge* merge = find_merge(symbols, left)) queue.push({*merge, left});
    };
    for (std::size_t left = 0; left < symbols.size(); ++left) consider(left);
    while (!queue.empty()) {
      const Candidate best = queue.top();
      queue.pop();
      // Either symbol may have been merged since this was queued.
      const Merge* current = find_merge(symbols, best.left);
      if (current == nullptr || current->id != best.merge.id) continue;
      Symbol& left = symbols[best.left];
      Symbol& right = symbols[left.next];
      left = {current->id, left.previous, right.next};
      right.id = -1;
      if (left.next < symbols.size()) symbols[left.next].previous = best.left;
      consider(left.previous);
      consider(best.left);
    }
  }

  const Vocabulary& vocabulary_;
  std::string prefix_, suffix_;
  bool fuse_unknown_, ignore_merges_;
  std::optional<std::string> unknown_;
  /// Saves hashing each byte of a text. It is empty if a character's id depends on its place.
  std::vector<std::optional<int32_t>> character_ids_;
  std::unordered_map<uint64_t, Merge> merges_;
};

/// Takes the longest token that fits, again and again. A word that this does not use up is unknown.
class WordPiece {
 public:
  WordPiece(const Json& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        prefix_(model["continuing_subword_prefix"].string_or("##")),
        max_characters_(model["max_input_chars_per_word"].integer_or(100)),
        unknown_(id_of(vocabulary, model["unk_token"].string(), model["unk_token"])) {}

  void operator()(std::string_view word, Ids& ids) const {
    const std::size_t size_before = ids.size();
    const auto characters = std::ranges::count_if(word, [](char c) { return (c & 0xC0) != 0x80; });
    if (characters <= max_characters_ && append_pieces(word, ids)) return;
    ids.resize(size_before);
    ids.push_back(unknown_);
  }

 private:
  bool append_pieces(std::string_view word, Ids& ids) const {
    std::string token;
    for (std::string_view prefix; !word.empty(); prefix = prefix_) {
      // A cut inside a character matches no token, since the tokens are valid UTF-8.
      token.assign(prefix).append(word.substr(0, vocabulary_.longest()));
      std::optional<int32_t> id;
      while (token.size() > prefix.size() && !(id = vocabulary_.id(token))) token.pop_back();
      if (!id) return false;
      ids.push_back(*id);
      word.remove_prefix(token.size() - prefix.size());
    }
    return true;
  }

  const Vocabulary& vocabulary_;
  std::string prefix_;
  int32_t max_characters_, unknown_;
};

/// Older files do not name it.
std::string type_of(const Json& model) {
  if (!model["type"].is_null()) return model["type"].string();
  if (!model["merges"].is_null()) return "BPE";
  if (!model["max_input_chars_per_word"].is_null()) return "WordPiece";
  return model["vocab"].is_list() ? "Unigram" : "WordLevel";
}

}  // namespace

Vocabulary::Vocabulary(const Json& vocab) {
  const auto members = vocab.members();
  tokens_.reserve(members.size());
  ids_.reserve(members.size());
  for (const auto& [token, id] : members) {
    const auto [entry, is_new] = tokens_.emplace(id.integer(), token);
    if (!is_new) id.refuse(format_message("has the id of {}", io::shown(entry->second)));
    ids_.emplace(entry->second, id.integer());
    longest_ = std::max(longest_, token.size());
  }
}

std::optional<int32_t> Vocabulary::id(std::string_view token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const std::string* Vocabulary::token(int64_t id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

Model read_model(const Json& model) {
  const std::string type = type_of(model);
  if (type != "BPE" && type != "WordPiece") model.unsupported(io::shown(type), "BPE and WordPiece");
  const auto vocabulary = std::make_shared<const Vocabulary>(model["vocab"]);
  if (type == "BPE") return {vocabulary, Bpe(model, *vocabulary)};
  return {vocabulary, WordPiece(model, *vocabulary)};
}

}  // namespace spool::detail::tokenizer
