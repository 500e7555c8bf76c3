#pragma once

#include <spool/backends/cuda/runtime/platform.h>
#include <spool/tensor/memory/allocator.h>

#include <mutex>
#include <unordered_map>
#include <vector>

namespace spool::detail::gpu {

/// Keeps freed blocks by size. A device has one stream, so whatever uses a block next is queued
/// behind whatever used it last, and a block can be handed out again at once.
class CachingAllocator final : public Allocator {
 public:
  CachingAllocator(int device, platform::Stream* stream);

  std::byte* allocate(int64_t bytes) override;
  void release(std::byte* block, int64_t bytes) noexcept override;
  MemoryStats stats() override;
  void empty_cache() override;
  /// After a fork: it then refuses to allocate, and forgets what is released.
  void abandon() noexcept { is_abandoned_ = true; }

 private:
  int64_t block_size_for(int64_t bytes) const;
  std::byte* allocate_afresh(int64_t size);
  void release_cached();

  int device_;
  platform::Stream* stream_;
  /// Memory checkers see an overrun or a stale pointer only if blocks are exact and never reused.
  bool caching_;
  bool is_abandoned_ = false;
  std::mutex mutex_;
  std::unordered_map<int64_t, std::vector<std::byte*>> cached_;
  MemoryStats stats_;
};

}  // namespace spool::detail::gpu
