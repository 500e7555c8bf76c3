#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <spool/io/text.h>
#include <spool/io/tokenizer/regex.h>
#include <spool/io/tokenizer/unicode.h>
#include <spool/tensor/fail.h>

#include <algorithm>

namespace spool::detail::tokenizer {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Owned<T> own(T* pointer, void (*free)(T*)) {
  if (pointer == nullptr) throw std::bad_alloc();
  return {pointer, free};
}

std::string error_message(int code) {
  PCRE2_UCHAR message[160] = {};
  pcre2_get_error_message(code, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

class Regex {
 public:
  Regex(std::string_view pattern, uint32_t options, const Json& place) {
    const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
    pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                     options | PCRE2_UTF, &error, &offset, context.get());
    if (code == nullptr) place.refuse("is not a regular expression: " + error_message(error));
    code_.reset(code, pcre2_code_free);
    // Where this fails, pcre2_match interprets the pattern.
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  }

  void operator()(std::string_view text, const OnMatch& on_match) const {
    if (text.empty()) return;
    const auto data = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const auto context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    // The limit grows with the text, so that it stops only a pattern that backtracks without bound.
    const auto limit = std::min<uint64_t>(10'000'000 + 64 * text.size(), UINT32_MAX);
    pcre2_set_match_limit(context.get(), limit);
    pcre2_set_depth_limit(context.get(), limit);

    const PCRE2_SIZE* match = pcre2_get_ovector_pointer(data.get());
    std::size_t last_end = std::string_view::npos;
    for (std::size_t position = 0; search(text, position, data.get(), context.get());) {
      // An empty match does not count where the last match ended.
      if (match[1] != last_end) {
        on_match(match[0], match[1]);
        position = last_end = match[1];
      } else if (position < text.size()) {
        next_character(text, position);
      } else {
        break;
      }
    }
  }

 private:
  bool search(std::string_view text, std::size_t position, pcre2_match_data* data,
              pcre2_match_context* context) const {
    // Checking the rest of the text before each match would take quadratic time.
    const auto run = [&](uint32_t options) {
      return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                         position, options | PCRE2_NO_UTF_CHECK, data, context);
    };
    int result = run(0);
    // Compiled code has a small stack, and the interpreter uses the heap.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = run(PCRE2_NO_JIT);
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH) return result >= 0;
    fail("encode: a regular expression of the tokenizer gave up at {} ({}); simplify the pattern",
         io::shown(text.substr(position)), error_message(result));
  }

  std::shared_ptr<const pcre2_code> code_;
};

}  // namespace

Matcher regex_matcher(std::string_view pattern, const Json& place) {
  return Regex(from_oniguruma(pattern, place), PCRE2_UCP | PCRE2_MULTILINE, place);
}

Matcher read_matcher(const Json& pattern) {
  if (const Json regex = pattern["Regex"]; !regex.is_null()) {
    return regex_matcher(regex.string(), regex);
  }
  return Regex(pattern["String"].string(), PCRE2_LITERAL, pattern);
}

}  // namespace spool::detail::tokenizer
