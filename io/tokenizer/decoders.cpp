#include <spool/io/tokenizer/stages.h>
#include <spool/io/tokenizer/unicode.h>

namespace spool::detail::tokenizer {
namespace {

/// Takes the spaces from before punctuation and English contractions.
void clean_up(std::string& piece) {
  static constexpr std::pair<std::string_view, std::string_view> changes[] = {
      {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
      {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
      {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [from, to] : changes) {
    for (std::size_t at = 0; (at = piece.find(from, at)) != std::string::npos; at += to.size()) {
      piece.replace(at, from.size(), to);
    }
  }
}

std::string after_space(const std::string& token, bool is_first) {
  return is_first ? token : ' ' + token;
}

Decoder word_piece(const std::string& prefix, bool cleanup) {
  return [prefix, cleanup](const std::string& token, bool is_first) {
    const bool continues = !is_first && token.starts_with(prefix);
    std::string piece = continues ? token.substr(prefix.size()) : after_space(token, is_first);
    if (cleanup) clean_up(piece);
    return piece;
  };
}

}  // namespace

Decoder read_decoder(const Json& decoder) {
  if (decoder.is_null()) return after_space;
  constexpr std::string_view supported = "one decoder, ByteLevel or WordPiece";
  const std::vector<Json> steps = decoder.steps("decoders");
  Decoder result;
  for (const Json& step : steps) {
    const Json type = step["type"];
    if (type.string() == "ByteLevel") {
      result = [](const std::string& token, bool) { return spelled_bytes(token); };
    } else if (type.string() == "WordPiece") {
      result = word_piece(step["prefix"].string_or("##"), step["cleanup"].boolean_or(true));
    } else {
      type.unsupported(supported);
    }
  }
  if (steps.size() != 1) decoder["type"].unsupported(supported);
  return result;
}

}  // namespace spool::detail::tokenizer
