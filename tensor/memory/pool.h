#pragma once

// Free lists for the small blocks of a small op: handles, tape entries and short tensors. Each
// thread has its own, so there is no lock, and a block joins the list of the thread that frees it.

#include <cstddef>
#include <cstdint>
#include <new>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SPOOL_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SPOOL_SANITIZED
#endif
#endif

/// A thread-local variable that takes one instruction to access, in a shared library too.
#define SPOOL_THREAD_LOCAL [[gnu::tls_model("initial-exec")]] constinit thread_local

namespace spool::detail {

/// Reused memory would hide faults from a sanitizer, so under one nothing is cached.
#ifdef SPOOL_SANITIZED
inline constexpr bool caches_memory = false;
#else
inline constexpr bool caches_memory = true;
#endif

namespace pool {

inline constexpr size_t granule = 64;
inline constexpr size_t list_count = 68;
inline constexpr size_t largest_block = granule * (list_count - 1);

struct FreeBlock {
  FreeBlock* next;
};

struct Lists {
  FreeBlock* heads[list_count];
  /// How many more bytes the lists may hold.
  int64_t bytes_left;
};

/// Null until the thread first allocates, and again once it has begun to exit.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Lists* lists;

void* allocate_fresh(size_t bytes);
void free_to_system(void* block) noexcept;
/// Frees the calling thread's lists.
void empty() noexcept;

constexpr size_t list_for(size_t bytes) { return (bytes + granule - 1) / granule; }

/// Aligned to 64 bytes.
inline void* allocate(size_t bytes) {
  const size_t list = list_for(bytes);
  if (lists == nullptr || list >= list_count || lists->heads[list] == nullptr) [[unlikely]] {
    return allocate_fresh(bytes);
  }
  FreeBlock* block = lists->heads[list];
  lists->heads[list] = block->next;
  lists->bytes_left += static_cast<int64_t>(list * granule);
  return block;
}

inline void release(void* block, size_t bytes) noexcept {
  const size_t list = list_for(bytes);
  if (lists == nullptr || list >= list_count || lists->bytes_left <= 0) [[unlikely]] {
    return free_to_system(block);
  }
  lists->bytes_left -= static_cast<int64_t>(list * granule);
  lists->heads[list] = new (block) FreeBlock{lists->heads[list]};
}

/// For standard containers.
template <class T>
struct StdAllocator {
  using value_type = T;
  StdAllocator() = default;
  template <class U>
  StdAllocator(const StdAllocator<U>&) {}
  T* allocate(size_t count) { return static_cast<T*>(pool::allocate(count * sizeof(T))); }
  void deallocate(T* block, size_t count) noexcept { pool::release(block, count * sizeof(T)); }
  bool operator==(const StdAllocator&) const = default;
};

}  // namespace pool
}  // namespace spool::detail
