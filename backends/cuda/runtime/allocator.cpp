#include <spool/backends/cuda/runtime/allocator.h>
#include <spool/backends/gpu_plugin.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace spool::detail::gpu {
namespace {

constexpr int64_t smallest_block = 512;
constexpr int64_t sizes_per_doubling = 8;
/// The cache may always grow this large, and beyond it to twice the most that tensors have held.
constexpr int64_t cache_allowance = int64_t{256} << 20;

}  // namespace

CachingAllocator::CachingAllocator(int device, platform::Stream* stream)
    : device_(device), stream_(stream), caching_(std::getenv("SPOOL_CUDA_NO_CACHE") == nullptr) {}

int64_t CachingAllocator::block_size_for(int64_t bytes) const {
  if (bytes > INT64_MAX / 2) return bytes;
  // Even an exact block is of whole words, since an atomic on a narrow element touches its word.
  if (!caching_) return std::max<int64_t>((bytes + 3) & -4, 4);
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  const int64_t step = std::max(power / sizes_per_doubling, smallest_block);
  return std::max((bytes + step - 1) & -step, smallest_block);
}

std::byte* CachingAllocator::allocate(int64_t bytes) {
  if (is_abandoned_) fail("cuda:{} is not available: {}", device_, absence_after_fork);
  const int64_t size = block_size_for(bytes);
  const std::lock_guard lock(mutex_);
  std::byte* block = nullptr;
  if (const auto found = cached_.find(size); found != cached_.end() && !found->second.empty()) {
    block = found->second.back();
    found->second.pop_back();
    stats_.cached_bytes -= size;
    ++stats_.cache_hits;
  } else {
    block = allocate_afresh(size);
  }
  ++stats_.allocations;
  stats_.allocated_bytes += size;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  return block;
}

std::byte* CachingAllocator::allocate_afresh(int64_t size) {
  const CurrentDevice current(device_);
  if (stats_.cached_bytes > std::max(cache_allowance, 2 * stats_.peak_allocated_bytes)) {
    release_cached();
  }
  if (std::byte* block = platform::allocate(size)) return block;
  release_cached();
  if (std::byte* block = platform::allocate(size)) return block;
  throw OutOfMemory(fmt::format(
      "out of memory: cuda:{} has no room for {} bytes, while tensors hold {} there; free some "
      "tensors or use a smaller batch",
      device_, size, stats_.allocated_bytes));
}

void CachingAllocator::release(std::byte* block, int64_t bytes) noexcept {
  if (is_abandoned_) return;
  const int64_t size = block_size_for(bytes);
  const std::lock_guard lock(mutex_);
  stats_.allocated_bytes -= size;
  if (caching_) {
    cached_[size].push_back(block);
    stats_.cached_bytes += size;
  } else {
    platform::release(block);
  }
}

MemoryStats CachingAllocator::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void CachingAllocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  const CurrentDevice current(device_);
  release_cached();
}

void CachingAllocator::release_cached() {
  platform::wait(stream_);
  for (const auto& [size, blocks] : cached_) {
    for (std::byte* block : blocks) platform::release(block);
  }
  cached_.clear();
  stats_.cached_bytes = 0;
}

}  // namespace spool::detail::gpu
