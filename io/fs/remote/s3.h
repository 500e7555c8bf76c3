#pragma once

// Objects in S3. The rest of the library opens them through paths.h.

#include <spool/io/fs/remote/url.h>
#include <spool/io/fs/sink.h>
#include <spool/io/fs/source.h>

#include <cstdint>
#include <memory>

namespace spool::detail::io {

std::unique_ptr<RandomAccessSource> open_s3_source(const RemotePath& object);
std::unique_ptr<AtomicSink> open_s3_sink(const RemotePath& object);

inline constexpr int64_t max_s3_parts = 10'000;
/// The size of an upload is not known at its start, so parts double after each thousand. That
/// reaches 7.8 TiB, while the part in memory stays small beside what was written.
constexpr int64_t s3_part_size(int64_t parts_before) {
  return int64_t{8} << 20 << parts_before / 1000;
}

}  // namespace spool::detail::io
