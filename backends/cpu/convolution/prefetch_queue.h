#pragma once

#include <spool/backends/cpu/convolution/correlation.h>
#include <spool/backends/cpu/simd/prefetch.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace spool::detail::cpu {

/// The pixels of the next block, which the products of this one prefetch a little at each step of
/// their inner loops. Otherwise a thread would either wait for memory or compute, and never do
/// both.
class PrefetchQueue {
 public:
  struct Stream {
    const void* start;
    /// In bytes.
    int64_t step;
  };

  void clear() {
    ranges_.clear();
    next_ = 0;
  }

  /// Adds what the image has of this rectangle.
  void add(const Images& images, int64_t image, Interval rows, Interval columns) {
    const int64_t first = std::max<int64_t>(columns.begin, 0);
    const int64_t count = std::min(columns.end, images.width) - first;
    const int64_t end = count > 0 ? std::min(rows.end, images.height) : 0;
    for (int64_t row = std::max<int64_t>(rows.begin, 0); row < end; ++row) {
      const auto* start = reinterpret_cast<const std::byte*>(images.at(image, row, first));
      const int64_t bytes = count * images.channels * int64_t{sizeof(float)};
      if (!ranges_.empty() && ranges_.back().start + ranges_.back().bytes == start) {
        ranges_.back().bytes += bytes;
      } else {
        ranges_.push_back({start, bytes});
      }
    }
  }

  /// Spreads the queue over the products of so many rows and terms.
  void pace(int64_t rows, int64_t depth) {
    int64_t bytes = 0;
    for (const Range& range : ranges_) bytes += range.bytes;
    // A tile has up to 8 rows, and loses the steps that are left at the end of a range.
    step_ = std::min(ceil_div(bytes * 10, std::max<int64_t>(rows * depth, 1)), cache_line);
  }

  Stream take(int64_t steps) {
    if (next_ == ranges_.size()) return {this, 0};
    Range& range = ranges_[next_];
    const Stream stream = {range.start, step_};
    const int64_t bytes = std::min(steps * step_, range.bytes);
    range = {range.start + bytes, range.bytes - bytes};
    if (range.bytes == 0) ++next_;
    return stream;
  }

 private:
  struct Range {
    const std::byte* start;
    int64_t bytes;
  };

  std::vector<Range> ranges_;
  size_t next_ = 0;
  int64_t step_ = 0;
};

}  // namespace spool::detail::cpu
