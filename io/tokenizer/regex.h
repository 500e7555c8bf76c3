#pragma once

#include <spool/io/tokenizer/json.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace spool::detail::tokenizer {

/// Takes the offsets of a match.
using OnMatch = std::function<void(std::size_t begin, std::size_t end)>;
/// Reports each match in valid UTF-8, from the left. Threads may call it at once.
using Matcher = std::function<void(std::string_view text, const OnMatch& on_match)>;

/// `pattern` is in Oniguruma's dialect, as those of a tokenizer.json are. Errors name `place`.
Matcher regex_matcher(std::string_view pattern, const Json& place);
/// From {"String": ...} or {"Regex": ...}.
Matcher read_matcher(const Json& pattern);

/// A PCRE2 pattern with the same matches. What it has no translation for is refused.
std::string from_oniguruma(std::string_view pattern, const Json& place);

}  // namespace spool::detail::tokenizer
