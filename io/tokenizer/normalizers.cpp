#include <spool/io/tokenizer/regex.h>
#include <spool/io/tokenizer/stages.h>
#include <spool/io/tokenizer/unicode.h>

namespace spool::detail::tokenizer {
namespace {

std::string without(std::string_view text, bool (*is_removed)(char32_t)) {
  std::string result;
  result.reserve(text.size());
  for (std::size_t position = 0; position < text.size();) {
    const char32_t code = next_character(text, position);
    if (!is_removed(code)) append(result, code);
  }
  return result;
}

struct BertNormalizer {
  explicit BertNormalizer(const Json& step)
      : clean_text(step["clean_text"].boolean_or(true)),
        handle_chinese_chars(step["handle_chinese_chars"].boolean_or(true)),
        lower(step["lowercase"].boolean_or(true)),
        strip_accents(step["strip_accents"].boolean_or(lower)) {}

  std::string operator()(std::string_view text) const {
    std::string result;
    result.reserve(text.size());
    for (std::size_t position = 0; position < text.size();) {
      const char32_t code = next_character(text, position);
      if (clean_text && is_control(code)) continue;
      const bool stands_alone = handle_chinese_chars && is_chinese(code);
      if (stands_alone) result += ' ';
      append(result, clean_text && is_whitespace(code) ? U' ' : code);
      if (stands_alone) result += ' ';
    }
    if (strip_accents) result = without(normalize(result, {}), is_nonspacing_mark);
    return lower ? lowercase(result) : result;
  }

  bool clean_text, handle_chinese_chars, lower, strip_accents;
};

Normalizer normal_form(NormalForm form) {
  return [form](std::string_view text) { return normalize(text, form); };
}

Normalizer strip(bool left, bool right) {
  return [left, right](std::string_view text) {
    if (left) text = trim_start(text);
    return std::string(right ? trim_end(text) : text);
  };
}

Normalizer replace(const Matcher& matcher, const std::string& content) {
  return [matcher, content](std::string_view text) {
    std::string result;
    std::size_t copied = 0;
    matcher(text, [&](std::size_t begin, std::size_t end) {
      result.append(text.substr(copied, begin - copied)).append(content);
      copied = end;
    });
    result += text.substr(copied);
    return result;
  };
}

Normalizer prepend(const std::string& start) {
  return [start](std::string_view text) { return text.empty() ? "" : start + std::string(text); };
}

Normalizer read_one_normalizer(const Json& step) {
  const std::string type = step["type"].string();
  if (type == "BertNormalizer") return BertNormalizer(step);
  if (type == "NFD") return normal_form({});
  if (type == "NFC") return normal_form({.composed = true});
  if (type == "NFKD") return normal_form({.compatibility = true});
  if (type == "NFKC") return normal_form({.compatibility = true, .composed = true});
  if (type == "Lowercase") return lowercase;
  if (type == "StripAccents") return [](std::string_view text) { return without(text, is_mark); };
  if (type == "Strip") {
    return strip(step["strip_left"].boolean_or(true), step["strip_right"].boolean_or(true));
  }
  if (type == "Replace") return replace(read_matcher(step["pattern"]), step["content"].string());
  if (type == "Prepend") return prepend(step["prepend"].string());
  step["type"].unsupported(
      "BertNormalizer, NFC, NFD, NFKC, NFKD, Lowercase, StripAccents, Strip, Replace and Prepend");
}

}  // namespace

Normalizer read_normalizer(const Json& normalizer) {
  std::vector<Normalizer> steps;
  for (const Json& step : normalizer.steps("normalizers"))
    steps.push_back(read_one_normalizer(step));
  return [steps](std::string_view text) {
    std::string result(text);
    for (const Normalizer& step : steps) result = step(result);
    return result;
  };
}

}  // namespace spool::detail::tokenizer
