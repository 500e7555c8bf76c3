#pragma once

#include <spool/backends/cpu/prefetch.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace spool::detail::cpu {

struct alignas(cache_line) CacheLine {
  std::byte bytes[cache_line];
};

/// Memory for a kernel's packed blocks, good until the thread next asks. Unlike `Scratch` it takes
/// no lock and stays in this core's cache, but it lasts as long as the thread, so sizes must be
/// bounded.
inline void* thread_workspace(size_t bytes) {
  thread_local std::vector<CacheLine> lines;
  if (lines.size() * cache_line < bytes) lines = std::vector<CacheLine>(bytes / cache_line + 1);
  return lines.data();
}

}  // namespace spool::detail::cpu
