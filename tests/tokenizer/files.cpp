#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/tokenizer/support.h"

namespace {

const std::string vocab = R"("vocab": {"a": 0, "b": 1, "ab": 2})";

sp::Tokenizer with_model(const std::string& fields) {
  return sp::Tokenizer::from_str(R"({"model": {)" + fields + "}}");
}

sp::Tokenizer with(const std::string& field) {
  return sp::Tokenizer::from_str("{" + field + R"(, "model": {"merges": [], )" + vocab + "}}");
}

/// `pattern` is as JSON spells it.
sp::Tokenizer splitting_at(const std::string& pattern) {
  return with(R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": ")" + pattern + "\"}}");
}

struct Refusal {
  std::string json;
  const char* message;
};

}  // namespace

TEST_CASE("a file is loaded, and named in errors") {
  namespace fs = std::filesystem;
  const fs::path path = fs::temp_directory_path() / ("tokenizer" + std::to_string(getpid()));
  const std::string& json = variant_json("BPE");
  std::ofstream(path) << json;
  CHECK(sp::Tokenizer::load(path).encode("the spool") == variant("BPE").encode("the spool"));
  fs::resize_file(path, json.size() / 2);
  CHECK_REFUSED(sp::Tokenizer::load(path), (path.string() + ": it is not JSON").c_str());
  fs::resize_file(path, (1 << 28) + 1);
  CHECK_REFUSED(sp::Tokenizer::load(path), "at most 268435456");
  fs::remove(path);
  CHECK_REFUSED(sp::Tokenizer::load(path), path.c_str());
  CHECK_REFUSED(sp::Tokenizer::load(path.parent_path()), "a folder");
}

TEST_CASE("a model that is damaged or not supported is refused") {
  for (const char* json : {"[]", "7", R"({"vocab_size": 3})", R"({"model": 19849})"}) {
    CHECK_REFUSED(sp::Tokenizer::from_str(json), "not a tokenizer");
  }
  const Refusal refusals[] = {
      {R"("type": "Unigram")", "Unigram"},
      {R"("vocab": [["a", 0.5]])", "Unigram"},
      {vocab, "WordLevel"},
      {vocab + R"(, "merges": [], "dropout": 0.1)", "model.dropout"},
      {vocab + R"(, "merges": [], "byte_fallback": true)", "model.byte_fallback"},
      {vocab + R"(, "merges": ["a b", "b a"])", "model.merges[1] needs the token"},
      {vocab + R"(, "merges": ["ab"])", "two tokens"},
      {vocab + R"(, "merges": [["a"]])", "two tokens"},
      {vocab + R"(, "merges": [["a", 1]])", "model.merges[0][1] must be a string, but is 1"},
      {vocab + R"(, "merges": ["a b"], "continuing_subword_prefix": "##")", "prefix"},
      {vocab + R"(, "type": "WordPiece", "unk_token": "?")", "model.unk_token needs"},
      {R"("merges": [])", "model.vocab must be an object, but is missing"},
      {R"("merges": [], "vocab": {"a": -1})", "model.vocab.a must be an integer"},
      {R"("merges": [], "vocab": {"a": 4294967296})", "must be an integer"},
      {R"("merges": [], "vocab": {"a": 0, "b": 0})", "model.vocab.b has the id of"},
  };
  for (const Refusal& each : refusals) CHECK_REFUSED(with_model(each.json), each.message);
  const sp::Tokenizer no_unknown = with_model(vocab + R"(, "merges": ["a b"], "unk_token": "?")");
  CHECK(no_unknown.encode("aba") == Ids{2, 0});
  CHECK_REFUSED(no_unknown.encode("c"), "unk_token");
}

TEST_CASE("a component that is damaged or not supported is refused by name") {
  std::string deep = R"("normalizer": )";
  for (int i = 0; i < 100; ++i) deep += R"({"type": "Sequence", "normalizers": [)";
  for (int i = 0; i < 100; ++i) deep += "]}";
  const Refusal refusals[] = {
      {R"("normalizer": {"type": "Precompiled"})", "Precompiled"},
      {R"("normalizer": {})", "normalizer.type must be a string"},
      {deep, "up to 64 components"},
      {R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Metaspace"}]})",
       "Metaspace"},
      {R"("pre_tokenizer": {"type": "Punctuation", "behavior": "Kept"})", "Kept"},
      {R"("post_processor": {"type": "Reverse"})", "Reverse"},
      {R"("post_processor": {"type": "BertProcessing", "cls": []})", "a token and its id"},
      {R"("post_processor": {"type": "TemplateProcessing",
                             "single": [{"Sequence": {"id": "B", "type_id": 0}}]})",
       "names a second text"},
      {R"("decoder": {"type": "CTC"})", "CTC"},
      {R"("decoder": {"type": "Sequence", "decoders": []})", "one decoder"},
      {R"("added_tokens": [{"content": "x", "lstrip": 1}])", "added_tokens[0].lstrip"},
      {R"("padding": {"strategy": {"Fixed": 2000000000}})", "up to 16777216"},
      {R"("truncation": {"max_length": 1.5})", "truncation.max_length"},
  };
  for (const Refusal& each : refusals) CHECK_REFUSED(with(each.json), each.message);
}

TEST_CASE("a regular expression that PCRE2 might read otherwise is refused") {
  for (const char* pattern :
       {R"(\\h)", R"(\\p{Han})", R"(\\p{C})", R"(\\pL)", R"((a)\\1)", R"(\\xe9)", "(?m).", "(*F)",
        "a(?i)b", "(?i:ss)", "(?i)é", "[a&&b]", "[a[^b]]", "[[:alpha:]]", R"([\\W])", R"(a\\)"}) {
    CAPTURE(pattern);
    CHECK_REFUSED(splitting_at(pattern), "pattern.Regex asks for the syntax at");
  }
  for (const char* pattern : {"(a", "a)", "[a", "*"}) {
    CHECK_REFUSED(splitting_at(pattern), "is not a regular expression");
  }
  CHECK_REFUSED(splitting_at("(?:a+a*)+[bc]").encode(std::string(99, 'a')), "gave up");
}
