// The CPU's caching allocator. Fresh memory costs a page fault for each page, which takes longer
// than most ops do, so freed blocks are kept for the next tensor of about their size.

#include <spool/tensor/fail.h>
#include <spool/tensor/fork.h>
#include <spool/tensor/memory/allocator.h>
#include <spool/tensor/memory/guarded_memory.h>
#include <spool/tensor/memory/pool.h>
#include <spool/tensor/platform.h>
#include <spool/tensor/rounding.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <vector>

namespace spool::detail {
namespace {

using platform::huge_page;

constexpr int64_t least_mapped_bytes = int64_t{128} << 10;
constexpr int64_t max_cached_bytes = int64_t{1} << 30;
constexpr size_t max_cached_blocks = 1024;

/// A sanitizer and the guards both need blocks that are exact and not reused.
bool caches_blocks() { return caches_memory && !guards_memory(); }

/// Eight size classes for each power of two, so that at most an eighth of a block is wasted.
int64_t block_size(int64_t bytes) {
  if (!caches_blocks()) return bytes;
  const auto eighth = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(bytes, std::max<int64_t>(eighth, 64));
}

/// Large blocks are mapped directly, so that freeing one returns it to the system.
bool is_mapped(int64_t size) { return caches_memory && size >= least_mapped_bytes; }

std::byte* take_from_system(int64_t size) {
  if (guards_memory()) return allocate_guarded(size);
  void* block = nullptr;
  if (!is_mapped(size)) {
    return posix_memalign(&block, 64, size) == 0 ? static_cast<std::byte*>(block) : nullptr;
  }
  const int64_t slack = size >= huge_page ? huge_page : 0;
  block = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(block);
  if (slack == 0) return start;

  const auto address = reinterpret_cast<intptr_t>(block);
  const int64_t lead = round_up(address, huge_page) - address;
  if (lead != 0) munmap(start, lead);
  munmap(start + lead + size, slack - lead);
  platform::ask_for_huge_pages(start + lead, size);
  return start + lead;
}

void return_to_system(std::byte* block, int64_t size) {
  if (guards_memory()) {
    release_guarded(block, size);
  } else if (is_mapped(size)) {
    munmap(block, size);
  } else {
    std::free(block);
  }
}

constinit std::mutex allocator_mutex;
[[maybe_unused]] const int allocator_survives_fork = hold_during_fork<allocator_mutex>();

class HostAllocator final : public Allocator {
 public:
  HostAllocator() { cache_.reserve(max_cached_blocks + 1); }

  std::byte* allocate(int64_t bytes) override {
    const int64_t size = block_size(bytes);
    const std::lock_guard lock(allocator_mutex);
    std::byte* block = take_cached(size);
    if (block == nullptr) block = take_fresh(size);
    ++stats_.allocations;
    stats_.allocated_bytes += size;
    stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
    return block;
  }

  void release(std::byte* block, int64_t bytes) noexcept override {
    const int64_t size = block_size(bytes);
    const std::lock_guard lock(allocator_mutex);
    stats_.allocated_bytes -= size;
    if (!caches_blocks() || size > max_cached_bytes) return return_to_system(block, size);
    cache_.push_back({block, size});
    stats_.cached_bytes += size;
    shrink_cache_to(max_cached_bytes);
  }

  MemoryStats stats() override {
    const std::lock_guard lock(allocator_mutex);
    return stats_;
  }

  void empty_cache() override {
    pool::empty();
    const std::lock_guard lock(allocator_mutex);
    shrink_cache_to(0);
  }

 private:
  struct Block {
    std::byte* data;
    int64_t size;
  };

  /// The newest block of this size, which is the likeliest to be in the processor's cache still.
  std::byte* take_cached(int64_t size) {
    const auto found = std::find_if(cache_.rbegin(), cache_.rend(),
                                    [&](const Block& block) { return block.size == size; });
    if (found == cache_.rend()) return nullptr;
    std::byte* data = found->data;
    cache_.erase(std::next(found).base());
    stats_.cached_bytes -= size;
    ++stats_.cache_hits;
    return data;
  }

  std::byte* take_fresh(int64_t size) {
    // Changing shapes leave blocks that no request matches, so the total is capped at twice the
    // peak use.
    const int64_t in_use = stats_.allocated_bytes + size;
    shrink_cache_to(2 * std::max(in_use, stats_.peak_allocated_bytes) - in_use);
    if (std::byte* block = take_from_system(size)) return block;
    shrink_cache_to(0);
    if (std::byte* block = take_from_system(size)) return block;
    throw OutOfMemory(fmt::format(
        "cpu: out of memory for {} bytes, with {} held by tensors; use smaller shapes or free some",
        size, stats_.allocated_bytes));
  }

  void shrink_cache_to(int64_t bytes) {
    while (stats_.cached_bytes > bytes || cache_.size() > max_cached_blocks) {
      return_to_system(cache_.front().data, cache_.front().size);
      stats_.cached_bytes -= cache_.front().size;
      cache_.erase(cache_.begin());
    }
  }

  std::vector<Block> cache_;  // oldest first
  MemoryStats stats_;
};

}  // namespace

Allocator& host_allocator() {
  static auto* const allocator = new HostAllocator;
  return *allocator;
}

}  // namespace spool::detail
