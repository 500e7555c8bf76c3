#pragma once

#include <spool/io/fs/source.h>

#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <span>
#include <string>

namespace spool::detail::io {

/// A file whose ranges each cost a request. Large reads go straight to the caller's memory; small
/// ones come from a few cached blocks, which grow while the reads are in order.
class RangedSource final : public RandomAccessSource {
 public:
  /// Fills `target` from `offset`, or at least its first byte, and returns the count. Threads may
  /// call it at once.
  using Fetch = std::function<int64_t(int64_t offset, std::span<char> target)>;

  /// So that a small file takes one request.
  static constexpr int64_t first_block_size = 1 << 20;

  /// `start` is what is known already of the file's first bytes.
  RangedSource(std::string name, int64_t size, Fetch fetch, std::string start = {});

  int64_t read_at(int64_t offset, void* target, int64_t count) const override;

 private:
  struct Block {
    int64_t offset;
    std::string bytes;
  };

  int64_t read_some(void* target, int64_t count) override;
  /// Fills some of `target`, which lies within the file.
  int64_t read_part(int64_t offset, std::span<char> target) const;

  Fetch fetch_;
  int64_t position_ = 0;
  mutable std::mutex mutex_;
  /// The most recently used is first.
  mutable std::list<Block> blocks_;
  mutable int64_t block_size_;
  mutable int64_t last_fetch_end_;
};

/// For a Fetch that finds another version of the file than the one that was opened.
[[noreturn]] void refuse_changed_file(const std::string& name);

}  // namespace spool::detail::io
