#pragma once

#include <spool/backends/cpu/simd/prefetch.h>

#include <cstdint>

namespace spool::detail::cpu {

/// Prefetches the rows of a block a little at a time, while a kernel works on the block before. It
/// goes in memory's order, which is a tenth faster than taking the rows side by side.
class Lookahead {
 public:
  /// All in bytes. The block begins `start` from `base`, and may lie outside any allocation.
  Lookahead(const void* base, int64_t start, int64_t row_length, int64_t row_stride)
      : base_(base), row_(start), row_length_(row_length), row_stride_(row_stride) {}

  [[gnu::always_inline]] void fetch(int64_t cache_lines) {
    for (int64_t i = 0; i < cache_lines; ++i) {
      prefetch(base_, row_ + offset_);
      offset_ += cache_line;
      if (offset_ < row_length_) continue;
      offset_ = 0;
      row_ += row_stride_;
    }
  }

 private:
  const void* base_;
  int64_t row_;
  int64_t offset_ = 0;
  int64_t row_length_;
  int64_t row_stride_;
};

}  // namespace spool::detail::cpu
