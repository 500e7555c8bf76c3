#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace spool::detail::io {

/// Copies `count` bytes from `offset`, all of which lie within the archive.
using ReadAt = std::function<void(int64_t offset, char* target, int64_t count)>;

/// Refuses a zip archive whose directory and local headers name a member differently. libzip's own
/// ZIP_CHECKCONS compares sizes, dates and versions too, in which sound archives can differ.
void check_zip_names(const std::string& name, uint64_t size, const ReadAt& read_at);

}  // namespace spool::detail::io
