#pragma once

// What the end of a path says about the file's format. Letter case does not matter.

#include <initializer_list>
#include <string>
#include <string_view>

namespace spool::detail::io {

bool has_extension(std::string_view path, std::string_view extension);

/// For a writer: refuses a path with the extension of a well-known format that is not its `own`.
void check_extension(const std::string& path, std::initializer_list<std::string_view> own,
                     std::string_view remedy);

}  // namespace spool::detail::io
