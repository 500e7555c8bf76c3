#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/fs/paths.h>
#include <spool/io/tokenizer/added_tokens.h>
#include <spool/io/tokenizer/post_processing.h>
#include <spool/io/tokenizer/unicode.h>
#include <spool/ops/creation.h>
#include <spool/tensor/fail.h>
#include <spool/tokenizer.h>

#include <algorithm>
#include <utility>

namespace spool {

using namespace detail::tokenizer;
using detail::fail;

namespace {

constexpr int64_t max_file_bytes = int64_t{1} << 28;
/// A byte of text takes as long as this many elements of a cheap op.
constexpr int64_t cost_of_byte = 16;

/// The argument is `name`, or `name[index]`.
void check_text(const char* op, std::string_view text, const char* name, int64_t index = -1) {
  const std::size_t valid = utf8_prefix_length(text);
  if (valid == text.size()) return;
  fail("{}: {}{} is not UTF-8 at its byte {} ({:#04x}); convert it", op, name,
       index < 0 ? "" : detail::format_message("[{}]", index), valid,
       static_cast<unsigned char>(text[valid]));
}

void check_range(const char* op, const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return;
  fail("{}: {} is {}, but must be from {} to {}", op, name, value, least, most);
}

/// A matrix of one member of the rows, which all have `length`.
Tensor stack_rows(const std::vector<EncodedPair>& rows, int64_t length, Ids EncodedPair::*member) {
  Ids values;
  values.reserve(rows.size() * length);
  for (const EncodedPair& row : rows) {
    values.insert(values.end(), (row.*member).begin(), (row.*member).end());
  }
  return tensor(values).view({std::ssize(rows), length});
}

}  // namespace

struct Tokenizer::State {
  explicit State(const Json& file)
      : model(read_model(file["model"])),
        normalizer(read_normalizer(file["normalizer"])),
        pre_tokenizer(read_pre_tokenizer(file["pre_tokenizer"])),
        added(file["added_tokens"], *model.vocabulary, normalizer),
        post_processor(file["post_processor"]),
        decoder(read_decoder(file["decoder"])),
        padding(read_padding(file["padding"])) {
    for (const char* name : {"[PAD]", "<pad>"}) {
      const AddedTokens::Token* token = added.find(name);
      if (token != nullptr && !padding.pad_id) padding.pad_id = token->id;
    }
    padding.pad_id = padding.pad_id.value_or(0);
  }

  Ids tokenize(std::string_view text, const EncodeOptions& options) const {
    Ids ids;
    const OnPiece on_word = [&](std::string_view word) { model.encode(word, ids); };
    const OnPiece on_normalized = [&](std::string_view piece) { pre_tokenizer(piece, on_word); };
    const bool skip = options.split_special_tokens;
    added.split(text, {.normalized = false, .skip_special = skip}, ids, [&](std::string_view raw) {
      added.split(normalizer(raw), {.normalized = true, .skip_special = skip}, ids, on_normalized);
    });
    return ids;
  }

  /// In parallel. `name` is the argument's.
  std::vector<Ids> tokenize_all(const char* op, const char* name,
                                const std::vector<std::string>& texts,
                                const EncodeOptions& options) const {
    const int64_t count = std::ssize(texts);
    int64_t bytes = 0;
    for (int64_t i = 0; i < count; ++i) {
      check_text(op, texts[i], name, i);
      bytes += std::ssize(texts[i]);
    }
    std::vector<Ids> ids(count);
    const int64_t grain =
        detail::cpu::grain_for(cost_of_byte * bytes / std::max<int64_t>(count, 1));
    detail::cpu::parallel_for(count, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) ids[i] = tokenize(texts[i], options);
    });
    return ids;
  }

  const std::string* token(int64_t id) const {
    const AddedTokens::Token* found = added.find(id);
    return found != nullptr ? &found->text : model.vocabulary->token(id);
  }

  Model model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  AddedTokens added;
  PostProcessor post_processor;
  Decoder decoder;
  /// The file's.
  TokenPadding padding;
};

Tokenizer::Tokenizer(std::string_view json, const std::string& name) {
  const Json file = Json::parse(json, name);
  state_ = std::make_shared<const State>(file);
  padding_ = state_->padding;
  truncation_ = read_truncation(file["truncation"]);
}

Tokenizer Tokenizer::load(const std::string& path) {
  const auto file = detail::io::open_source(path);
  const std::optional<int64_t> size = file->size();
  if (!size) {
    fail("{}: it is a folder, a pipe or a device; name a model's tokenizer.json", file->name());
  }
  if (*size > max_file_bytes) {
    fail("{}: it has {} bytes, but a tokenizer may have at most {}; name a model's tokenizer.json",
         file->name(), *size, max_file_bytes);
  }
  return {file->read_string(*size, "the tokenizer"), file->name()};
}

Tokenizer Tokenizer::from_str(std::string_view json) { return {json, "Tokenizer::from_str"}; }

std::vector<int64_t> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  check_text("encode", text, "the text");
  EncodedPair row = state_->post_processor("encode", state_->tokenize(text, options), {},
                                           options.add_special_tokens, truncation_);
  pad(row, padding_);
  return std::move(row.input_ids);
}

EncodedPair Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                   const EncodeOptions& options) const {
  const char* op = "encode_pair";
  check_text(op, first, "the first text");
  check_text(op, second, "the second text");
  EncodedPair row = state_->post_processor(op, state_->tokenize(first, options),
                                           state_->tokenize(second, options),
                                           options.add_special_tokens, truncation_);
  pad(row, padding_);
  return row;
}

EncodedBatch Tokenizer::encode_batch(const std::vector<std::string>& texts,
                                     const EncodeOptions& options) const {
  const char* op = "encode_batch";
  std::vector<EncodedPair> rows;
  for (Ids& ids : state_->tokenize_all(op, "texts", texts, options)) {
    rows.push_back(
        state_->post_processor(op, std::move(ids), {}, options.add_special_tokens, truncation_));
  }
  const int64_t length = pad(rows, padding_);
  return {stack_rows(rows, length, &EncodedPair::input_ids),
          stack_rows(rows, length, &EncodedPair::attention_mask)};
}

EncodedPairBatch Tokenizer::encode_pair_batch(const std::vector<std::string>& first,
                                              const std::vector<std::string>& second,
                                              const EncodeOptions& options) const {
  const char* op = "encode_pair_batch";
  if (first.size() != second.size()) {
    fail("{}: there are {} first texts and {} second ones; give as many of each", op, first.size(),
         second.size());
  }
  std::vector<Ids> first_ids = state_->tokenize_all(op, "first", first, options);
  std::vector<Ids> second_ids = state_->tokenize_all(op, "second", second, options);
  std::vector<EncodedPair> rows;
  for (std::size_t i = 0; i < first.size(); ++i) {
    rows.push_back(state_->post_processor(op, std::move(first_ids[i]), std::move(second_ids[i]),
                                          options.add_special_tokens, truncation_));
  }
  const int64_t length = pad(rows, padding_);
  return {stack_rows(rows, length, &EncodedPair::input_ids),
          stack_rows(rows, length, &EncodedPair::attention_mask),
          stack_rows(rows, length, &EncodedPair::token_type_ids)};
}

std::string Tokenizer::decode(const std::vector<int64_t>& ids, const DecodeOptions& options) const {
  DecodeStream stream(*this, options);
  std::string text;
  for (const int64_t id : ids) text += stream.step(id);
  return text += stream.finish();
}

std::string Tokenizer::decode(std::initializer_list<int64_t> ids,
                              const DecodeOptions& options) const {
  return decode(Ids(ids), options);
}

std::string Tokenizer::decode(const Tensor& ids, const DecodeOptions& options) const {
  if (!ids.defined()) fail("decode: the tensor is undefined; pass one of ids");
  if (ids.dim() > 1 || is_floating_point(ids.dtype()) || is_complex(ids.dtype()) ||
      ids.dtype() == dtype_of<bool>) {
    fail("decode: the ids are {} of shape {}; pass one row of integers", ids.dtype(), ids.shape());
  }
  return decode(ids.to_vector<int64_t>(), options);
}

std::optional<int64_t> Tokenizer::token_to_id(std::string_view token) const {
  if (const AddedTokens::Token* added = state_->added.find(token)) return added->id;
  return state_->model.vocabulary->id(token);
}

std::optional<std::string> Tokenizer::id_to_token(int64_t id) const {
  const std::string* token = state_->token(id);
  return token != nullptr ? std::optional(*token) : std::nullopt;
}

int64_t Tokenizer::vocab_size() const {
  return state_->model.vocabulary->size() + state_->added.new_count();
}

void Tokenizer::enable_padding(const TokenPadding& padding) {
  const char* op = "enable_padding";
  const int64_t pad_id = padding.pad_id.value_or(*state_->padding.pad_id);
  check_range(op, "length", padding.length, 0, max_padded_length);
  check_range(op, "pad_to_multiple_of", padding.pad_to_multiple_of, 1, max_padded_length);
  check_range(op, "pad_id", pad_id, 0, INT32_MAX);
  check_range(op, "pad_type_id", padding.pad_type_id, 0, INT32_MAX);
  padding_ = padding;
  padding_.pad_id = pad_id;
}

void Tokenizer::no_padding() {
  padding_.length = 0;
  padding_.pad_to_multiple_of = 1;
}

void Tokenizer::enable_truncation(const TokenTruncation& truncation) {
  check_range("enable_truncation", "max_length", truncation.max_length, 0, INT64_MAX);
  truncation_ = truncation;
}

void Tokenizer::no_truncation() { truncation_.reset(); }

DecodeStream::DecodeStream(Tokenizer tokenizer, const DecodeOptions& options)
    : tokenizer_(std::move(tokenizer)), options_(options) {}

std::string DecodeStream::step(int64_t id) {
  const Tokenizer::State& state = *tokenizer_.state_;
  const std::string* token = state.token(id);
  if (token == nullptr) {
    fail("decode: none of the {} tokens has the id {}; leave it out, or use the model's tokenizer",
         tokenizer_.vocab_size(), id);
  }
  if (options_.skip_special_tokens) {
    const AddedTokens::Token* added = state.added.find(*token);
    if (added != nullptr && added->special) return {};
  }
  unfinished_ += state.decoder(*token, std::exchange(at_start_, false));
  return take_characters(unfinished_);
}

std::string DecodeStream::finish() {
  at_start_ = true;
  return std::string(std::exchange(unfinished_, {}).empty() ? "" : replacement_character);
}

}  // namespace spool
