#pragma once

// Files on this machine. The rest of the library opens them through paths.h.

#include <spool/io/fs/sink.h>
#include <spool/io/fs/source.h>

#include <memory>
#include <string>

namespace spool::detail::io {

std::unique_ptr<RandomAccessSource> open_local_source(const std::string& path);
std::unique_ptr<AtomicSink> open_local_sink(const std::string& path);

}  // namespace spool::detail::io
