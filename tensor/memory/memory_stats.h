#pragma once

#include <cstdint>

namespace spool {

/// One device's tensor memory. On the CPU, tensors of at most 4 KB are pooled and not counted.
struct MemoryStats {
  /// Held by tensors now.
  int64_t allocated_bytes = 0;
  /// The most that tensors have held at once.
  int64_t peak_allocated_bytes = 0;
  /// Freed by tensors and kept for reuse.
  int64_t cached_bytes = 0;
  /// Requests so far, and how many of them the cache served.
  int64_t allocations = 0;
  int64_t cache_hits = 0;
};

}  // namespace spool
