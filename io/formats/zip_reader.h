#pragma once

#include <spool/io/fs/source.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace spool::detail::io {

struct ZipMember {
  std::string name;
  uint64_t index;
  /// Once inflated. The archive is large enough to hold that.
  int64_t size;
  uint32_t checksum;
};

/// Reads the members of a zip archive, stored or deflated. `file` must outlive it.
class ZipReader {
 public:
  explicit ZipReader(const RandomAccessSource& file);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;
  ~ZipReader();

  const RandomAccessSource& file() const;
  const std::vector<ZipMember>& members() const { return members_; }
  /// Its `expect_end` verifies the checksum. The reader must outlive it.
  std::unique_ptr<Source> open(const ZipMember& member) const;

 private:
  struct Archive;
  class MemberSource;

  std::unique_ptr<Archive> archive_;
  std::vector<ZipMember> members_;
};

}  // namespace spool::detail::io
