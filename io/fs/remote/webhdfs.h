#pragma once

// Files in HDFS, through its WebHDFS interface. The rest of the library opens them through paths.h.

#include <spool/io/fs/remote/url.h>
#include <spool/io/fs/sink.h>
#include <spool/io/fs/source.h>

#include <memory>
#include <string>

namespace spool::detail::io {

std::unique_ptr<RandomAccessSource> open_hdfs_source(const RemotePath& file);
std::unique_ptr<AtomicSink> open_hdfs_sink(const RemotePath& file);

/// The URL of an operation, such as "OPEN&offset=0", on `path` at the NameNode of `file`.
std::string webhdfs_url(const RemotePath& file, const std::string& path,
                        const std::string& operation);

}  // namespace spool::detail::io
