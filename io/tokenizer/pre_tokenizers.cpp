#include <spool/io/tokenizer/regex.h>
#include <spool/io/tokenizer/stages.h>
#include <spool/io/tokenizer/unicode.h>

namespace spool::detail::tokenizer {
namespace {

/// What becomes of the delimiters.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior read_behavior(const Json& behavior) {
  if (behavior.is_null()) return Behavior::isolated;
  return behavior.choice<Behavior>(
      {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
}

/// Whether two parts of a text that follow each other belong to one word.
bool joins(Behavior behavior, bool first_is_delimiter, bool second_is_delimiter) {
  if (first_is_delimiter == second_is_delimiter) return behavior == Behavior::contiguous;
  return behavior ==
         (first_is_delimiter ? Behavior::merged_with_next : Behavior::merged_with_previous);
}

struct Split {
  void operator()(std::string_view text, const OnPiece& on_word) const {
    std::size_t start = 0;
    std::size_t end = 0;
    bool ends_in_delimiter = false;
    const auto finish_word = [&] {
      const bool is_removed = ends_in_delimiter && behavior == Behavior::removed;
      if (end > start && !is_removed) on_word(text.substr(start, end - start));
      start = end;
    };
    const auto add_part = [&](std::size_t part_end, bool is_delimiter) {
      if (!joins(behavior, ends_in_delimiter, is_delimiter)) finish_word();
      end = part_end;
      ends_in_delimiter = is_delimiter;
    };
    matcher(text, [&](std::size_t match_begin, std::size_t match_end) {
      if (match_begin > end) add_part(match_begin, invert);
      add_part(match_end, !invert);
    });
    if (end < text.size()) add_part(text.size(), invert);
    finish_word();
  }

  Matcher matcher;
  Behavior behavior;
  /// The delimiters are what lies between the matches.
  bool invert = false;
};

Matcher each_character(bool (*matches)(char32_t)) {
  return [matches](std::string_view text, const OnMatch& on_match) {
    for (std::size_t position = 0; position < text.size();) {
      const std::size_t begin = position;
      if (matches(next_character(text, position))) on_match(begin, position);
    }
  };
}

PreTokenizer then(const PreTokenizer& first, const PreTokenizer& second) {
  return [first, second](std::string_view text, const OnPiece& on_word) {
    first(text, [&](std::string_view piece) { second(piece, on_word); });
  };
}

void add_prefix_space(std::string_view text, const OnPiece& on_word) {
  text.starts_with(' ') ? on_word(text) : on_word(std::string(" ").append(text));
}

void as_bytes(std::string_view text, const OnPiece& on_word) { on_word(spell_bytes(text)); }

PreTokenizer byte_level(const Json& step) {
  constexpr std::string_view gpt2_words =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  PreTokenizer result = as_bytes;
  if (step["use_regex"].boolean_or(true)) {
    result = then(Split{regex_matcher(gpt2_words, step), Behavior::isolated}, result);
  }
  return step["add_prefix_space"].boolean_or(true) ? then(add_prefix_space, result) : result;
}

PreTokenizer read_one_pre_tokenizer(const Json& step) {
  const std::string type = step["type"].string();
  const Split at_spaces = {each_character(is_whitespace), Behavior::removed};
  if (type == "ByteLevel") return byte_level(step);
  if (type == "WhitespaceSplit") return at_spaces;
  if (type == "BertPreTokenizer") {
    return then(at_spaces, Split{each_character(is_punctuation), Behavior::isolated});
  }
  if (type == "Whitespace") {
    const std::string members(word_characters);
    return Split{regex_matcher('[' + members + "]+|[^\\s" + members + "]+", step),
                 Behavior::removed, true};
  }
  if (type == "Punctuation") {
    return Split{each_character(is_punctuation), read_behavior(step["behavior"])};
  }
  if (type == "Digits") {
    const bool individual = step["individual_digits"].boolean_or(false);
    return Split{each_character(is_number), individual ? Behavior::isolated : Behavior::contiguous};
  }
  if (type == "Split") {
    return Split{read_matcher(step["pattern"]), read_behavior(step["behavior"]),
                 step["invert"].boolean_or(false)};
  }
  step["type"].unsupported(
      "ByteLevel, BertPreTokenizer, Whitespace, WhitespaceSplit, Punctuation, Digits and Split");
}

}  // namespace

PreTokenizer read_pre_tokenizer(const Json& pre_tokenizer) {
  PreTokenizer result;
  for (const Json& step : pre_tokenizer.steps("pretokenizers")) {
    result = result ? then(result, read_one_pre_tokenizer(step)) : read_one_pre_tokenizer(step);
  }
  return result ? result : [](std::string_view text, const OnPiece& on_word) { on_word(text); };
}

}  // namespace spool::detail::tokenizer
