// The two dialects share most syntax, but not all meaning: PCRE2's \s takes in U+180E, its {1,3}+
// is possessive, its classes do not nest, and its Unicode may be older (Note [Unicode versions]).

#include <spool/io/text.h>
#include <spool/io/tokenizer/regex.h>
#include <spool/io/tokenizer/unicode.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <utility>

namespace spool::detail::tokenizer {
namespace {

constexpr int max_depth = 64;
constexpr std::string_view digits = "0123456789";

/// What to put between brackets for a general category, such as L or Nd.
std::string category(std::string_view name) {
  std::string members = format_message("\\p{{{}}}", name);
  for (const CategoryRange& range : recent_characters()) {
    if (!std::string_view(range.category).starts_with(name)) continue;
    members += format_message("\\x{{{:x}}}-\\x{{{:x}}}", uint32_t{range.codes.first},
                              uint32_t{range.codes.last});
  }
  return members;
}

/// Likewise for \w. It has the letters in circles and squares, and outside brackets Latin-1's
/// fractions and superscripts too.
std::string word(bool in_brackets) {
  return category("L") + category("M") + category("Nd") + category("Nl") + category("Pc") +
         R"(\x{24b6}-\x{24e9}\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189})" +
         (in_brackets ? "" : R"(\xb2\xb3\xb9\xbc-\xbe)");
}

class Translator {
 public:
  Translator(std::string_view pattern, const Json& place) : rest_(pattern), place_(place) {}

  std::string translate() && {
    ignore_case_ = consume("(?i)");
    if (ignore_case_) out_ += "(?i)";
    alternatives(0);
    // PCRE2 reports the parenthesis that this may start with.
    return out_.append(rest_);
  }

 private:
  [[noreturn]] void refuse(std::string_view from) const {
    place_.unsupported("the syntax at " + io::shown(from),
                       "the regular expressions that docs/tokenizer.md lists");
  }

  bool next_in(std::string_view characters) const {
    return !rest_.empty() && characters.find(rest_[0]) != std::string_view::npos;
  }
  std::string_view take(std::size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool consume(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    take(start.size());
    return true;
  }

  /// Up to the parenthesis that closes the group.
  void alternatives(int depth) {
    std::size_t last_atom = out_.size();
    while (!rest_.empty() && !next_in(")")) {
      if (next_in("*+?")) {
        out_ += take(1);
      } else if (!interval(last_atom)) {
        last_atom = out_.size();
        atom(depth);
      }
    }
  }

  void atom(int depth) {
    if (next_in("(")) return group(depth + 1);
    if (next_in("[")) return brackets();
    if (set(false) || anchor()) return;
    // Oniguruma matches these pairs with one character, such as ß or a ligature.
    if (ignore_case_ && rest_.size() > 1) {
      const std::string pair = {char(rest_[0] | ' '), char(rest_[1] | ' ')};
      if (pair == "ss" || pair == "st" || pair == "ff" || pair == "fi" || pair == "fl")
        refuse(rest_);
    }
    if (next_in("{")) out_ += '\\';
    character();
  }

  /// {n}, {n,m}, {n,} or {,m}, after the atom that starts at `last_atom` in the output.
  bool interval(std::size_t last_atom) {
    const std::string_view start = rest_;
    if (!consume("{")) return false;
    const std::string_view least = take(rest_.find_first_not_of(digits));
    const bool is_range = consume(",");
    const std::string_view most = take(rest_.find_first_not_of(digits));
    if (!consume("}") || (least.empty() && most.empty())) {
      rest_ = start;
      return false;
    }
    out_ += format_message("{{{}{}{}}}", least.empty() ? "0" : least, is_range ? "," : "", most);
    // These repeat the interval, and do not make it possessive or lazy.
    if (next_in(is_range ? "+" : "+?")) out_.insert(last_atom, "(?:") += ')';
    return true;
  }

  void group(int depth) {
    const std::string_view start = rest_;
    take(1);
    constexpr std::string_view kinds[] = {"?:", "?i:", "?=", "?!", "?<=", "?<!", "?>"};
    const auto* kind = std::ranges::find_if(kinds, [&](auto each) { return consume(each); });
    const bool is_plain = kind == std::end(kinds);
    if (depth > max_depth || (is_plain && next_in("?*"))) refuse(start);
    out_.append("(").append(is_plain ? "?:" : *kind);
    const bool outer = std::exchange(ignore_case_, ignore_case_ || start.starts_with("(?i"));
    alternatives(depth);
    ignore_case_ = outer;
    out_ += take(1);
  }

  /// A class inside a class adds its members.
  void brackets() {
    out_ += take(rest_.starts_with("[^") ? 2 : 1);
    bool at_start = true;
    for (int depth = 1; depth > 0 && !rest_.empty();) {
      const bool was_at_start = std::exchange(at_start, next_in("["));
      const std::string_view pair = rest_.substr(0, 2);
      if (pair == "[^" || pair == "[:" || pair == "&&" || (was_at_start && next_in("]"))) {
        refuse(rest_);
      }
      if (consume("[")) {
        ++depth;
      } else if (consume("]")) {
        if (--depth == 0) out_ += ']';
      } else if (!set(true)) {
        const bool is_range = next_in("-") && !was_at_start && pair != "-]";
        if (next_in("-^:.=") && !is_range) out_ += '\\';
        character();
      }
    }
  }

  /// \s, \d, \w, \p{..} and their complements.
  bool set(bool in_brackets) {
    const std::string_view start = rest_;
    if (!consume("\\") || !next_in("sSdDwWpP")) {
      rest_ = start;
      return false;
    }
    const bool negated = next_in("SDWP");
    const char kind = take(1)[0] | ' ';
    // Ignoring case would widen these sets, and not alike in the two dialects.
    if (ignore_case_ && (in_brackets || kind == 'p')) refuse(start);
    if (kind == 's' && negated && in_brackets) {
      out_ += R"(\x{180e}\S)";
      return true;
    }
    if (negated && in_brackets) refuse(start);
    const std::string members = kind == 's'   ? R"(\t-\r\x85\p{Z})"
                                : kind == 'd' ? category("Nd")
                                : kind == 'w' ? word(in_brackets)
                                              : category(category_name(start));
    out_ += in_brackets ? members : format_message("[{}{}]", negated ? "^" : "", members);
    return true;
  }

  /// Scripts and the unassigned code points are left out, since they differ between versions.
  std::string_view category_name(std::string_view start) {
    constexpr std::string_view known =
        " L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z Zs Zl Zp Cc"
        " Cf Co ";
    if (!consume("{")) refuse(start);
    const std::string_view name = take(rest_.find('}'));
    const bool is_known = known.find(format_message(" {} ", name)) != std::string_view::npos;
    if (!consume("}") || name.size() > 2 || !is_known) refuse(start);
    return name;
  }

  bool anchor() {
    for (const std::string_view same : {"\\A", "\\z", "\\Z"}) {
      if (!consume(same)) continue;
      out_ += same;
      return true;
    }
    const bool is_boundary = consume("\\b");
    if (!is_boundary && !consume("\\B")) return false;
    out_ += format_message("(?:(?<=[{0}])(?{1}[{0}])|(?<![{0}])(?{2}[{0}]))", word(false),
                           is_boundary ? '!' : '=', is_boundary ? '=' : '!');
    return true;
  }

  /// A character, or the escape for one.
  void character() {
    const std::string_view start = rest_;
    const bool escaped = consume("\\");
    if (rest_.empty()) refuse(start);
    std::size_t length = 0;
    const char32_t code = next_character(rest_, length);
    // Outside ASCII, too, one character may match several when case is ignored.
    if (ignore_case_ && (code > 0x7F || (escaped && next_in("xu")))) refuse(start);
    if (!escaped) {
      out_ += take(length);
    } else if (consume("u")) {
      out_ += format_message("\\x{{{}}}", take(4));
    } else if (consume("v")) {
      out_ += "\\x0b";
    } else if (rest_.starts_with("x{")) {
      out_.append("\\").append(take(rest_.find('}')));
      out_ += take(1);
    } else if (next_in("x") && rest_.size() > 1 && rest_[1] >= '0' && rest_[1] <= '7') {
      // From \x80 on, Oniguruma means a byte.
      out_.append("\\").append(take(2));
    } else if (next_in("tnrfae ") || is_punctuation(code) || code > 0x7F) {
      out_.append("\\").append(take(length));
    } else {
      refuse(start);
    }
  }

  std::string_view rest_;
  const Json& place_;
  std::string out_;
  bool ignore_case_ = false;
};

}  // namespace

std::string from_oniguruma(std::string_view pattern, const Json& place) {
  return Translator(pattern, place).translate();
}

}  // namespace spool::detail::tokenizer
