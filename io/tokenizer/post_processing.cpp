#include <spool/io/tokenizer/post_processing.h>
#include <spool/tensor/fail.h>

#include <algorithm>

namespace spool::detail::tokenizer {
namespace {

TokenSide read_side(const Json& direction) {
  return direction.is_null() ? TokenSide::right : direction.choice<TokenSide>({"Left", "Right"});
}

int64_t read_length(const Json& length) {
  if (length.integer_or(0) > max_padded_length) {
    length.unsupported(format_message("padding to {} tokens", length.integer()),
                       format_message("up to {}", max_padded_length));
  }
  return length.integer_or(0);
}

/// From ["[SEP]", 102].
Ids read_special(const Json& token) {
  const std::vector<Json> pair = token.elements();
  if (pair.size() != 2) token.refuse("must be a token and its id");
  return {pair[1].integer()};
}

void cut(Ids& ids, int64_t length, TokenSide side) {
  const int64_t excess = std::max<int64_t>(std::ssize(ids) - length, 0);
  const auto first = side == TokenSide::left ? ids.begin() : ids.end() - excess;
  ids.erase(first, first + excess);
}

void truncate(const char* op, Ids (&texts)[2], int64_t special_count,
              const TokenTruncation& truncation) {
  const int64_t room = truncation.max_length - special_count;
  if (room < 0) {
    fail("{}: max_length is {}, but the special tokens alone are {}; raise it", op,
         truncation.max_length, special_count);
  }
  const int64_t excess = std::ssize(texts[0]) + std::ssize(texts[1]) - room;
  if (excess <= 0) return;

  if (truncation.strategy == TruncationStrategy::longest_first || room == 0) {
    // The shorter text keeps up to half of the room, and the longer gets the rest.
    const int shorter = texts[0].size() > texts[1].size() ? 1 : 0;
    cut(texts[shorter], room / 2, truncation.direction);
    return cut(texts[1 - shorter], room - std::ssize(texts[shorter]), truncation.direction);
  }
  const int index = truncation.strategy == TruncationStrategy::only_first ? 0 : 1;
  const int64_t length = std::ssize(texts[index]);
  if (length <= excess) {
    fail(
        "{}: there are {} tokens too many for max_length {}, but only the {} text may be cut, and "
        "it has {}; raise max_length, or use the strategy longest_first",
        op, excess, truncation.max_length, index == 0 ? "first" : "second", length);
  }
  cut(texts[index], length - excess, truncation.direction);
}

int64_t round_up(int64_t length, int64_t multiple) {
  return (length + multiple - 1) / multiple * multiple;
}

void pad_to(EncodedPair& row, int64_t length, const TokenPadding& padding) {
  const int64_t missing = std::max<int64_t>(length - std::ssize(row.input_ids), 0);
  const auto fill = [&](Ids& values, int64_t value) {
    values.insert(padding.direction == TokenSide::left ? values.begin() : values.end(), missing,
                  value);
  };
  fill(row.input_ids, *padding.pad_id);
  fill(row.attention_mask, 0);
  fill(row.token_type_ids, padding.pad_type_id);
}

}  // namespace

PostProcessor::PostProcessor(const Json& post_processor) {
  bool has_template = false;
  for (const Json& step : post_processor.steps("processors")) {
    const Json type = step["type"];
    // It changes only the tokens' offsets.
    if (type.string() == "ByteLevel") continue;
    if (type.string() == "TemplateProcessing") {
      single_ = read_template(step["single"], step["special_tokens"], 1);
      pair_ = read_template(step["pair"], step["special_tokens"], 2);
    } else if (type.string() == "BertProcessing" || type.string() == "RobertaProcessing") {
      const Part cls = {.text = {}, .special = read_special(step["cls"])};
      const Part sep = {.text = {}, .special = read_special(step["sep"])};
      single_ = {cls, {0, 0}, sep};
      pair_ = type.string() == "BertProcessing"
                  ? Template{cls, {0, 0}, sep, {1, 1}, {{}, 1, sep.special}}
                  : Template{cls, {0, 0}, sep, sep, {1, 0}, sep};
    } else {
      type.unsupported("TemplateProcessing, BertProcessing, RobertaProcessing and ByteLevel");
    }
    if (has_template) step.unsupported("a second template", "one");
    has_template = true;
  }
}

PostProcessor::Template PostProcessor::read_template(const Json& parts, const Json& special_tokens,
                                                     int text_count) {
  Template result;
  for (const Json& entry : parts.elements()) {
    const bool is_text = entry["SpecialToken"].is_null();
    const Json fields = entry[is_text ? "Sequence" : "SpecialToken"];
    Part part = {.text = {}, .type_id = fields["type_id"].integer()};
    if (is_text) {
      part.text = fields["id"].choice<int>({"A", "B"});
      if (*part.text >= text_count) fields.refuse("names a second text");
    } else {
      for (const Json& id : special_tokens[fields["id"].string()]["ids"].elements()) {
        part.special.push_back(id.integer());
      }
    }
    result.push_back(std::move(part));
  }
  return result;
}

EncodedPair PostProcessor::operator()(const char* op, Ids first, std::optional<Ids> second,
                                      bool add_special_tokens,
                                      const std::optional<TokenTruncation>& truncation) const {
  const Template& parts = second ? pair_ : single_;
  Ids texts[] = {std::move(first), std::move(second).value_or(Ids())};
  if (truncation) {
    int64_t special_count = 0;
    for (const Part& part : parts) special_count += std::ssize(part.special);
    truncate(op, texts, add_special_tokens ? special_count : 0, *truncation);
  }
  EncodedPair result;
  for (const Part& part : parts) {
    if (!part.text && !add_special_tokens) continue;
    const Ids& ids = part.text ? texts[*part.text] : part.special;
    result.input_ids.insert(result.input_ids.end(), ids.begin(), ids.end());
    result.token_type_ids.resize(result.input_ids.size(), part.type_id);
  }
  result.attention_mask.resize(result.input_ids.size(), 1);
  return result;
}

std::optional<TokenTruncation> read_truncation(const Json& truncation) {
  if (truncation.is_null()) return {};
  return TokenTruncation{.max_length = truncation["max_length"].integer(),
                         .strategy = truncation["strategy"].choice<TruncationStrategy>(
                             {"LongestFirst", "OnlyFirst", "OnlySecond"}),
                         .direction = read_side(truncation["direction"])};
}

TokenPadding read_padding(const Json& padding) {
  if (padding.is_null()) return {};
  const Json strategy = padding["strategy"];
  if (strategy.is_string() && strategy.string() != "BatchLongest") {
    strategy.unsupported("BatchLongest and Fixed");
  }
  return {.length = strategy.is_string() ? 0 : read_length(strategy["Fixed"]),
          .pad_to_multiple_of = std::max<int64_t>(read_length(padding["pad_to_multiple_of"]), 1),
          .pad_id = padding["pad_id"].integer(),
          .pad_type_id = padding["pad_type_id"].integer_or(0),
          .direction = read_side(padding["direction"])};
}

void pad(EncodedPair& row, const TokenPadding& padding) {
  const int64_t length = padding.length > 0 ? padding.length : std::ssize(row.input_ids);
  pad_to(row, round_up(length, padding.pad_to_multiple_of), padding);
}

int64_t pad(std::vector<EncodedPair>& rows, const TokenPadding& padding) {
  int64_t length = padding.length;
  for (const EncodedPair& row : rows) length = std::max(length, std::ssize(row.input_ids));
  length = round_up(length, padding.pad_to_multiple_of);
  for (EncodedPair& row : rows) pad_to(row, length, padding);
  return length;
}

}  // namespace spool::detail::tokenizer
