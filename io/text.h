#pragma once

// UTF-8 text, and finding a name among names.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace spool::detail::io {

/// The length of the longest prefix that is UTF-8 and holds no NUL.
std::size_t valid_text_length(std::string_view bytes);
inline bool is_valid_text(std::string_view bytes) {
  return valid_text_length(bytes) == bytes.size();
}

/// Without the spaces, no-break spaces and tabs at either end.
std::string_view trim(std::string_view text);
/// In lower case and with full-width letters as plain ones, whatever the process's locale.
std::string fold_case(std::string_view text);
/// `lower` is ASCII.
bool equals_ignoring_case(std::string_view text, std::string_view lower);

/// Fit for one line of a terminal: cut to `limit` characters, and with control bytes escaped.
std::string one_line(std::string_view text, std::size_t limit);
/// A value in quotes, for an error message.
std::string shown(std::string_view text);
/// The end of a message about a name that is not among `names`.
std::string suggest(std::string_view name, const std::vector<std::string>& names);

/// Finds a column by its exact name, or else by the only match that ignores case.
class NameIndex {
 public:
  explicit NameIndex(std::vector<std::string> names);

  std::optional<std::size_t> find(const std::string& name) const;
  /// A miss is an error that starts with `context`.
  std::size_t at(std::string_view context, const std::string& name) const;

 private:
  std::vector<std::string> names_;
  std::unordered_map<std::string, std::size_t> exact_;
  // Empty where several names fold to the key.
  std::unordered_map<std::string, std::optional<std::size_t>> folded_;
};

}  // namespace spool::detail::io
