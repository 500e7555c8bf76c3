#pragma once

// The one place where a path is opened, whichever file system it names.

#include <spool/io/fs/sink.h>
#include <spool/io/fs/source.h>

#include <memory>
#include <string>

namespace spool::detail::io {

/// Refuses what is neither a local path nor a URL that spool opens.
void check_path(const std::string& path);
/// For a message about a path that `check_path` passed: a URL's query may be a signature.
std::string shown_path(const std::string& path);

std::unique_ptr<RandomAccessSource> open_source(const std::string& path);
std::unique_ptr<AtomicSink> open_sink(const std::string& path);

/// The path of `name`, which the file at `path` lists, in that file's folder or a subfolder.
/// Refuses a name that is absolute, is a URL or has a `..` part. Symbolic links are not examined,
/// because Hugging Face's cache holds each shard as a link to another folder.
std::string sibling_path(const std::string& path, const std::string& name);

}  // namespace spool::detail::io
