#pragma once

#include <spool/tensor/memory/memory_stats.h>

#include <cstddef>
#include <cstdint>

namespace spool::detail {

/// One device's memory. Allocators are thread-safe and are never destroyed, since a tensor in a
/// static variable may outlive anything else.
class Allocator {
 public:
  /// Aligned to 64 bytes or more. Throws OutOfMemory.
  virtual std::byte* allocate(int64_t bytes) = 0;
  /// `bytes` is the size that was passed to `allocate`.
  virtual void release(std::byte* block, int64_t bytes) noexcept = 0;
  virtual MemoryStats stats() = 0;
  virtual void empty_cache() = 0;

 protected:
  ~Allocator() = default;
};

/// The CPU's caching allocator.
Allocator& host_allocator();

}  // namespace spool::detail
