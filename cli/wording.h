#pragma once

#include <string>
#include <string_view>

namespace spool::cli {

/// A message of the library's, with flags in place of the C++ options and calls that it names.
/// What it quotes from the user's file stays as it is.
std::string with_flags(std::string message);

/// Whether a message of the library's finds fault with an option, and not with a file.
bool blames_option(std::string_view message);

/// A message without the parts of `argument`, if that is a URL, that could be a secret: all before
/// an @, and the query.
std::string without_secrets(std::string message, std::string_view argument);

}  // namespace spool::cli
