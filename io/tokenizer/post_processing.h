#pragma once

// From the ids of one text or two to a model's input: truncation, the template, and padding.

#include <spool/io/tokenizer/stages.h>
#include <spool/tokenizer.h>

namespace spool::detail::tokenizer {

/// The most that a file or a caller may ask to pad to.
inline constexpr int64_t max_padded_length = 1 << 24;

class PostProcessor {
 public:
  explicit PostProcessor(const Json& post_processor);

  /// Truncates the ids of one text or two, and puts them in the template.
  EncodedPair operator()(const char* op, Ids first, std::optional<Ids> second,
                         bool add_special_tokens,
                         const std::optional<TokenTruncation>& truncation) const;

 private:
  /// One of the texts, or else special tokens.
  struct Part {
    std::optional<int> text;
    int64_t type_id = 0;
    Ids special = {};
  };
  using Template = std::vector<Part>;

  static Template read_template(const Json& parts, const Json& special_tokens, int text_count);

  Template single_ = {{0, 0}};
  Template pair_ = {{0, 0}, {1, 1}};
};

std::optional<TokenTruncation> read_truncation(const Json& truncation);
/// Its `pad_id` is unset if the file has no padding.
TokenPadding read_padding(const Json& padding);

/// Pads a row that is alone. One that is longer than `padding.length` stays as it is.
void pad(EncodedPair& row, const TokenPadding& padding);
/// Pads the rows to one length, which it returns.
int64_t pad(std::vector<EncodedPair>& rows, const TokenPadding& padding);

}  // namespace spool::detail::tokenizer
