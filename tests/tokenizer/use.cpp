#include <spool/spool.h>

#include <thread>

#include "tests/support/thread_count.h"
#include "tests/tokenizer/support.h"

namespace {

Ids values(const sp::Tensor& x) { return x.to_vector<int64_t>(); }

std::string repeated(const std::string& text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

}  // namespace

TEST_CASE("a batch is padded to its longest text") {
  sp::Tokenizer tokenizer = variant("WordPiece");
  const int64_t a = *tokenizer.token_to_id("a");
  const auto [ids, mask] = tokenizer.encode_batch({"a a", ""});
  CHECK(ids.dtype() == sp::int64);
  CHECK(ids.shape() == sp::Shape{2, 4});
  CHECK(values(ids) == Ids{1, a, a, 2, 1, 2, 3, 3});
  CHECK(values(mask) == Ids{1, 1, 1, 1, 1, 1, 0, 0});
  CHECK(tokenizer.encode_batch({}).input_ids.shape() == sp::Shape{0, 0});
  CHECK(variant("BPE").encode_batch({"", ""}).attention_mask.shape() == sp::Shape{2, 0});
  CHECK(variant("BPE").padding().pad_id == 1);

  const sp::EncodedPairBatch pairs = tokenizer.encode_pair_batch({"a", ""}, {"a", ""});
  CHECK(values(pairs.input_ids) == Ids{1, a, 2, a, 2, 1, 2, 2, 3, 3});
  CHECK(values(pairs.attention_mask) == Ids{1, 1, 1, 1, 1, 1, 1, 1, 0, 0});
  CHECK(values(pairs.token_type_ids) == Ids{0, 0, 0, 1, 1, 0, 0, 1, 0, 0});

  tokenizer.enable_padding({.length = 3, .pad_id = 4, .direction = sp::TokenSide::left});
  CHECK(values(tokenizer.encode_batch({"a a", ""}).input_ids) == Ids{1, a, a, 2, 4, 4, 1, 2});
  tokenizer.enable_padding({.pad_to_multiple_of = 3});
  CHECK(values(tokenizer.encode_batch({"a a"}).input_ids) == Ids{1, a, a, 2, 3, 3});
}

TEST_CASE("a copy has its own padding and truncation") {
  const sp::Tokenizer original = variant("longest_first to 12");
  const std::string text = repeated("a ", 20);
  sp::Tokenizer copy = original;
  copy.no_padding();
  copy.no_truncation();
  CHECK(copy.encode("a").size() == 3);
  CHECK(copy.encode(text).size() == 22);
  copy.enable_truncation({.max_length = 5});
  CHECK(copy.encode(text).size() == 5);
  CHECK(original.encode("a").size() == 12);
  CHECK(original.truncation()->max_length == 12);
}

TEST_CASE("a stream holds back an unfinished character") {
  const sp::Tokenizer tokenizer = variant("BPE");
  const Ids ids = tokenizer.encode("𝄞");
  REQUIRE(ids.size() == 4);
  sp::DecodeStream stream(tokenizer);
  for (int i = 0; i < 3; ++i) CHECK(stream.step(ids[i]).empty());
  CHECK_REFUSED(stream.step(-100), "has the id -100");
  CHECK(stream.step(ids[3]) == "𝄞");
  CHECK(stream.step(ids[0]).empty());
  CHECK(stream.finish() == "\uFFFD");
  CHECK(stream.finish().empty());
}

TEST_CASE("ids are decoded from a tensor or a list, and looked up") {
  const sp::Tokenizer tokenizer = variant("BPE");
  const int64_t a = *tokenizer.token_to_id("a");
  CHECK(tokenizer.decode(sp::tensor(tokenizer.encode("ab")).to(sp::int32).flip({0})) == "ba");
  CHECK(tokenizer.decode(sp::tensor({a})[0]) == "a");
  CHECK(tokenizer.decode({0, a}) == "a");
  CHECK(tokenizer.decode({}).empty());
  CHECK(tokenizer.id_to_token(a) == "a");
  CHECK_FALSE(tokenizer.id_to_token(a + (int64_t{1} << 32)));
  CHECK_FALSE(tokenizer.token_to_id("no such token"));
}

TEST_CASE("bad arguments are refused") {
  sp::Tokenizer tokenizer = variant("WordPiece");
  for (const char* text : {"a\x80", "a\xC3", "a\xC0\x80", "a\xE0\x9F\xBF", "a\xED\xA0\x80",
                           "a\xF0\x8F\xBF\xBF", "a\xF4\x90\x80\x80", "a\xFF"}) {
    CHECK_REFUSED(tokenizer.encode(text), "the text is not UTF-8 at its byte 1");
  }
  CHECK_REFUSED(tokenizer.encode_pair("", "\xFF"), "the second text is not UTF-8");
  CHECK_REFUSED(tokenizer.encode_batch({"a", "caf\xE9"}), "texts[1] is not UTF-8");
  CHECK_REFUSED(tokenizer.encode_pair_batch({"a"}, {}), "1 first texts and 0 second");
  CHECK_REFUSED(tokenizer.decode({tokenizer.vocab_size()}), "has the id");
  CHECK_REFUSED(tokenizer.decode(sp::zeros({2})), "float32");
  CHECK_REFUSED(tokenizer.decode(sp::tensor({{1}, {2}})), "one row");
  CHECK_REFUSED(tokenizer.decode(sp::Tensor()), "undefined");
  CHECK_REFUSED(tokenizer.enable_padding({.length = -1}), "length is -1");
  CHECK_REFUSED(tokenizer.enable_padding({.pad_to_multiple_of = 0}), "pad_to_multiple_of is 0");
  CHECK_REFUSED(tokenizer.enable_truncation({.max_length = -1}), "max_length is -1");
  tokenizer.enable_truncation({.max_length = 1});
  CHECK_REFUSED(tokenizer.encode("a"), "the special tokens alone are 2");
  const sp::Tokenizer moved = std::move(tokenizer);
  CHECK_REFUSED(tokenizer.encode("a"), "Tokenizer");  // NOLINT(bugprone-use-after-move)
}

TEST_CASE("threads share a tokenizer") {
  const sp::Tokenizer tokenizer = variant("BPE with added tokens");
  std::vector<std::string> texts;
  for (int i = 0; i < 32; ++i) texts.push_back(repeated("The yarn isn't <left> 糸. ", i));
  const auto encode = [&] { return values(tokenizer.encode_batch(texts).input_ids); };
  Ids expected;
  {
    const sp::test::ThreadCount one(1);
    expected = encode();
  }
  const sp::test::ThreadCount three(3);
  Ids results[3];
  {
    std::vector<std::jthread> threads;
    for (Ids& result : results) threads.emplace_back([&] { result = encode(); });
  }
  for (const Ids& result : results) CHECK(result == expected);
}

TEST_CASE("a long run of one kind of character meets no limit") {
  constexpr int count = 50'000;
  const sp::Tokenizer bpe = variant("BPE with added tokens");
  for (const char* unit : {"w", " ", "\u0301", "\t"}) {
    const std::string text = repeated(unit, count) + "a";
    CHECK(bpe.decode(bpe.encode(text)) == text);
  }
  // One word, in which only the last byte is marked as an end. It overflows the compiled regex's
  // stack.
  const Ids word = variant("a repeated group").encode(std::string(count, 'w'));
  CHECK(std::count(word.begin(), word.end(), word[0]) == count - 1);

  const sp::Tokenizer nfd = variant("NFD");
  CHECK(nfd.encode(repeated("\u0301\u0323", count)) ==
        nfd.encode(repeated("\u0323", count) + repeated("\u0301", count)));
}
