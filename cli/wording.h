#pragma once

#include <string>

namespace spool::cli {

/// A message of the library's, with flags in place of the C++ options and calls that it names.
/// What it quotes from the user's file stays as it is.
std::string with_flags(std::string message);

}  // namespace spool::cli
