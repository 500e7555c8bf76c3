#pragma once

#include <cstddef>

namespace spool::detail::cpu {

/// Memory for a kernel's packed blocks, aligned to a cache line and valid until the thread's next
/// call. Unlike `Scratch` it takes no lock and stays in this core's cache, but it lasts as long as
/// the thread, so sizes must be bounded.
void* thread_workspace(size_t bytes);

}  // namespace spool::detail::cpu
