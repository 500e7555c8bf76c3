#include <spool/tokenizer.h>

#include <cstdlib>

int main() {
  const auto tokenizer = spool::Tokenizer::from_str(R"({
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "model": {"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##",
              "max_input_chars_per_word": 100, "vocab": {"?": 0, "spool": 1, "##s": 2}}})");
  return tokenizer.encode("spools x") == std::vector<int64_t>{1, 2, 0} ? EXIT_SUCCESS
                                                                       : EXIT_FAILURE;
}
