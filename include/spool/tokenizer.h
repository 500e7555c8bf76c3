#pragma once

// Text to token ids and back, from Hugging Face's tokenizer.json. Link spool::tokenizer.

#include <spool/tensor/moved_from.h>
#include <spool/tensor/tensor.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spool {

struct EncodeOptions {
  /// Puts the file's template around the text, such as BERT's [CLS] and [SEP].
  bool add_special_tokens = true;
  /// Reads a special token in the text as ordinary characters, as suits text from a stranger.
  bool split_special_tokens = false;
};

struct DecodeOptions {
  bool skip_special_tokens = true;
};

enum class TokenSide { left, right };

struct TokenPadding {
  /// Shorter encodings are padded to this length. Those of a batch are also padded to its longest.
  int64_t length = 0;
  int64_t pad_to_multiple_of = 1;
  /// By default the file's, or else that of an added token [PAD] or <pad>, or else 0.
  std::optional<int64_t> pad_id = {};
  int64_t pad_type_id = 0;
  TokenSide direction = TokenSide::right;
};

/// Which text of a pair is cut.
enum class TruncationStrategy { longest_first, only_first, only_second };

struct TokenTruncation {
  /// The special tokens count towards it.
  int64_t max_length = 512;
  TruncationStrategy strategy = TruncationStrategy::longest_first;
  TokenSide direction = TokenSide::right;
};

struct EncodedPair {
  std::vector<int64_t> input_ids, attention_mask, token_type_ids;
};

/// Each is int64, with a row for each text. The mask is 0 at the padding and 1 elsewhere.
struct EncodedBatch {
  Tensor input_ids, attention_mask;
};

struct EncodedPairBatch {
  Tensor input_ids, attention_mask, token_type_ids;
};

/// A byte-level BPE or WordPiece tokenizer. Threads may call its const members at once. Copies are
/// cheap, and each has its own padding and truncation.
class Tokenizer {
 public:
  /// Reads a tokenizer.json, with any padding and truncation that it sets.
  static Tokenizer load(const std::string& path);
  /// The same from the file's contents.
  static Tokenizer from_str(std::string_view json);

  /// The ids of UTF-8 `text`.
  std::vector<int64_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// The ids of two texts in one sequence, such as a question and a passage.
  EncodedPair encode_pair(std::string_view first, std::string_view second,
                          const EncodeOptions& options = {}) const;
  /// Encodes the texts in parallel, and pads them to one length.
  EncodedBatch encode_batch(const std::vector<std::string>& texts,
                            const EncodeOptions& options = {}) const;
  /// The same for the pairs of `first[i]` and `second[i]`.
  EncodedPairBatch encode_pair_batch(const std::vector<std::string>& first,
                                     const std::vector<std::string>& second,
                                     const EncodeOptions& options = {}) const;

  /// The text of `ids`, with U+FFFD for bytes that are not UTF-8.
  std::string decode(const std::vector<int64_t>& ids, const DecodeOptions& options = {}) const;
  std::string decode(std::initializer_list<int64_t> ids, const DecodeOptions& options = {}) const;
  /// The same for an integer tensor of at most one dimension.
  std::string decode(const Tensor& ids, const DecodeOptions& options = {}) const;

  /// The id of a token as the file spells it, if there is one.
  std::optional<int64_t> token_to_id(std::string_view token) const;
  /// The token of an id as the file spells it, if there is one.
  std::optional<std::string> id_to_token(int64_t id) const;
  /// The number of tokens, with the added ones.
  int64_t vocab_size() const;

  /// Replaces the padding.
  void enable_padding(const TokenPadding& padding);
  /// Leaves only the padding that a batch needs to be a matrix.
  void no_padding();
  /// Replaces the truncation.
  void enable_truncation(const TokenTruncation& truncation);
  /// Keeps every token.
  void no_truncation();
  /// The padding in force, whose `pad_id` is always set.
  const TokenPadding& padding() const { return padding_; }
  /// The truncation in force, if any.
  const std::optional<TokenTruncation>& truncation() const { return truncation_; }

 private:
  friend class DecodeStream;
  struct State;
  Tokenizer(std::string_view json, const std::string& name);

  detail::CheckedPointer<std::shared_ptr<const State>> state_{"Tokenizer"};
  TokenPadding padding_;
  std::optional<TokenTruncation> truncation_;
};

/// Decodes one token at a time, as a model makes them. The pieces join to what `decode` gives.
class DecodeStream {
 public:
  explicit DecodeStream(Tokenizer tokenizer, const DecodeOptions& options = {});

  /// The text that this token completes, which is always whole UTF-8 and may be empty.
  std::string step(int64_t id);
  /// U+FFFD if the last character was left unfinished, or else nothing. A new text may follow.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  DecodeOptions options_;
  std::string unfinished_;
  bool at_start_ = true;
};

}  // namespace spool
