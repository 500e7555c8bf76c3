#pragma once

#include <cstdint>

namespace spool::detail::cpu {

inline constexpr int64_t cache_line = 64;

/// Any address will do, since a prefetch cannot fault.
[[gnu::always_inline]] inline void prefetch(const void* data, int64_t byte_offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<intptr_t>(data) + byte_offset));
}

/// Prefetches a page ahead, since the hardware prefetcher stops at page boundaries.
[[gnu::always_inline]] inline void prefetch_ahead(const void* stream) { prefetch(stream, 4096); }

}  // namespace spool::detail::cpu
